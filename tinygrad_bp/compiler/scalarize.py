"""A pass that undoes the packing of a few scalars into a tiny array, as in `np.array([du, dv])`.

A loop that packs and unpacks its state at every step then becomes plain scalar arithmetic.
"""

from typing import Any

import numpy as np

from tinygrad_bp.compiler.simplify import Simplifier
from tinygrad_bp.ops import elementwise
from tinygrad_bp.ops.constant import checked
from tinygrad_bp.ops.reductions import sum_
from tinygrad_bp.ops.structure import VIEWS, concatenate, slice_, unslice
from tinygrad_bp.program import Instruction, Program, constant, rewrite

_TINY = 6


def scalarize(program: Program) -> Program:
    """The same computation, element by element wherever a tiny array was made of scalars."""
    if not any(x.op is unslice and x.size <= _TINY for x in program.instructions):
        return program
    scalarizer = _Scalarizer()
    return rewrite(program, scalarizer.replace, scalarizer.emitted)


class _Scalarizer(Simplifier):
    def __init__(self) -> None:
        super().__init__()
        self._elements: dict[Instruction, Any] = {}  # An object array of scalar instructions.

    def replace(self, new: Instruction) -> Instruction:
        elements = self._compute(new) if self._applies(new) else None
        if elements is None:
            return self.add(new)
        if not new.shape:
            return np.asarray(elements).item()  # type: ignore[no-any-return]
        # The array itself is dead code unless something needs it whole.
        keys = tuple(np.ndindex(new.shape))
        packed = self.make(unslice, new, *elements.flat, keys=keys, shape=new.shape)
        self._elements[packed] = elements
        return packed

    def _applies(self, new: Instruction) -> bool:
        if new.op is None or new.op is checked or not 0 < new.size <= _TINY:
            return False
        if new.op is unslice and not any(x.shape for x in new.operands):
            return True
        return any(x in self._elements for x in new.operands) and all(
            0 < x.size <= _TINY for x in new.operands
        )

    def _split(self, x: Instruction) -> Any:
        if x in self._elements:
            return self._elements[x]
        elements = np.full(x.shape, x)
        for key in np.ndindex(x.shape) if x.shape else ():
            elements[key] = self.make(slice_, ((), x.dtype), x, key=key)
        return elements

    def _compute(self, new: Instruction) -> Any:
        op: Any = new.op
        operands = [self._split(x) for x in new.operands]

        def scalar(op: Any, *operands: Instruction, **params: Any) -> Instruction:
            return self.make(op, ((), new.dtype), *operands, **params)

        if op.kind == "elementwise" and op.is_builtin:
            each = np.frompyfunc(lambda *given: scalar(op, *given, **new.params), len(operands), 1)
            return each(*operands)
        if any(x.dtype != new.dtype for x in new.operands) or new.dtype.kind != "f":
            return None
        if op in VIEWS or op is concatenate:
            return op.forward(*operands, **new.params)
        add = np.frompyfunc(lambda x, y: y if x is None else scalar(elementwise.add, x, y), 2, 1)
        if op is sum_ and not new.shape:
            return add.reduce(operands[0].ravel())
        if op is unslice:
            elements = np.full(new.shape, None)
            for key, piece in zip(new.params["keys"], operands, strict=True):
                elements[key] = add(elements[key], piece)
            zero = self.add(constant(0, new.dtype))
            return np.frompyfunc(lambda x: x or zero, 1, 1)(elements)
        return None
