"""A pass that folds constants, shares common subexpressions and drops needless operations.

Every rewrite keeps NaN and infinity where they were, so `x * 0` and `x - x` stay.
"""

from typing import Any

import numpy as np

from tinygrad_bp.ops import Op
from tinygrad_bp.ops import elementwise as each
from tinygrad_bp.ops.constant import discretize
from tinygrad_bp.ops.structure import broadcast, reshape, slice_, transpose
from tinygrad_bp.program import Instruction, Program, Shape, constant, rewrite

_MOST_FACTORS = 8  # Whole powers up to this become products.
_RESTATING = frozenset({each.cast, discretize, reshape, broadcast})


def simplify(program: Program) -> Program:
    """The same computation in fewer instructions."""
    simplifier = Simplifier()
    return rewrite(program, simplifier.add, simplifier.emitted)


class Simplifier:
    """Collects instructions, giving back a simpler or an earlier one where it can."""

    def __init__(self) -> None:
        self.emitted: list[Instruction] = []
        self._known: dict[Any, Instruction] = {}

    def make(self, op: Op, like: Any, *operands: Instruction, **params: Any) -> Instruction:
        """Add an instruction with the shape and type of `like`, or with this (shape, dtype)."""
        shape, dtype = like if isinstance(like, tuple) else (like.shape, like.dtype)
        return self.add(Instruction(op, operands, params, shape, np.dtype(dtype)))

    def add(self, new: Instruction) -> Instruction:
        """Add an instruction whose operands have been added."""
        op, operands = new.op, new.operands
        key: Any = new
        if op is None:
            if new.value is not None and new.value.size <= 4096:
                key = (new.shape, new.dtype, new.value.tobytes())
        elif simpler := self._folded(new, op) or self._simpler(new, op, *operands[:2]):
            return simpler
        elif op.is_builtin:  # A user's op may have settings that don't print.
            key = (op, operands, repr(new.params)) if new.params else (op, operands)
        known = self._known.setdefault(key, new)
        if known is new:
            self.emitted.append(new)
        return known

    def _folded(self, new: Instruction, op: Op) -> Instruction | None:
        for operand in new.operands:
            if operand.value is None:
                return None
        if new.size > max(64, sum(x.size for x in new.operands)) or not op.is_builtin:
            return None
        with np.errstate(all="ignore"):
            value = op.forward(*(x.value[()] for x in new.operands), **new.params)
        return self.add(constant(value, new.dtype))

    def _simpler(self, new: Instruction, op: Op, x: Instruction, y: Any = None) -> Any:
        unchanged = x.shape == new.shape and x.dtype == new.dtype
        if op is each.multiply or op is each.divide:
            if unchanged and _number(y) == 1:
                return x
            if (
                op is each.multiply
                and _number(x) == 1
                and (y.shape, y.dtype) == (new.shape, new.dtype)
            ):
                return y
        elif op is each.power and unchanged and new.dtype.kind == "f" and y.value is not None:
            if power := self._power(x, _number(y)):
                return power
        elif op is each.where and _number(x) is not None:
            chosen = new.operands[1 if _number(x) else 2]
            if (chosen.shape, chosen.dtype) == (new.shape, new.dtype):
                return chosen
        elif op is each.negative and x.op is op:
            return x.operands[0]
        elif unchanged and (op in _RESTATING or (op is slice_ and _keeps_order(**new.params))):
            return x
        elif op is reshape and x.op is op:
            return self.make(op, new, x.operands[0], **new.params)
        elif op is transpose:
            return self._transposed(new, x, new.params["axes"])
        return self._before_moving(new, op) if new.shape and op.kind == "elementwise" else None

    def _power(self, x: Instruction, exponent: Any) -> Instruction | None:
        if exponent == 0.5:
            return self.make(each.sqrt, x, x)
        if exponent == -1:
            return self.make(each.divide, x, self.add(constant(1, x.dtype)), x)
        if exponent not in range(1, _MOST_FACTORS + 1):
            return None
        result = x
        for bit in f"{int(exponent):b}"[1:]:
            result = self.make(each.multiply, x, result, result)
            result = self.make(each.multiply, x, result, x) if bit == "1" else result
        return result

    def _transposed(self, new: Instruction, x: Instruction, axes: Shape) -> Instruction | None:
        if x.op is transpose:
            combined = tuple(x.params["axes"][axis] for axis in axes)
            return self.make(transpose, new, x.operands[0], axes=combined)
        return x if list(axes) == sorted(axes) else None

    def _before_moving(self, new: Instruction, op: Op) -> Instruction | None:
        """Do an elementwise op before a broadcast, transpose or reshape that splits loops."""
        if not op.is_builtin or op.name == "checked":
            return None
        if any(x.op is broadcast for x in new.operands):
            operands = [x.operands[0] if x.op is broadcast else x for x in new.operands]
            shape = np.broadcast_shapes(*(x.shape for x in operands))
            inner = self.make(op, (shape, new.dtype), *operands, **new.params)
            return self.make(broadcast, new, inner, shape=new.shape)
        arrays = [x for x in new.operands if x.shape]
        first = arrays[0]
        if first.op not in (transpose, reshape) or any(
            (x.op, x.params, x.operands[0].shape if x.operands else None)
            != (first.op, first.params, first.operands[0].shape)
            for x in arrays
        ):
            return None
        operands = [x.operands[0] if x.shape else x for x in new.operands]
        inner = self.make(op, (first.operands[0].shape, new.dtype), *operands, **new.params)
        return self.make(first.op, new, inner, **first.params)


def _number(x: Instruction) -> Any:
    return x.value.item() if x.value is not None and not x.shape else None


def _keeps_order(key: tuple[Any, ...]) -> bool:
    return all(part is ... or (isinstance(part, slice) and part.step in (None, 1)) for part in key)
