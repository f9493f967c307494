"""Turns a traced graph into instructions whose types are all explicit."""

import math
from collections.abc import Iterable
from typing import Any

import numpy as np

from tinygrad_bp.engine import Node, Traced
from tinygrad_bp.engine.node import ancestors, call_of, peek
from tinygrad_bp.errors import TraceError
from tinygrad_bp.ops import elementwise, identity
from tinygrad_bp.ops.constant import checked
from tinygrad_bp.program import NO_PARAMS, Instruction, constant

_PYTHON_TYPES = {kind: np.dtype(kind) for kind in (float, int, bool)}


class Flattener:
    """The instructions behind some roots. Call it for the instruction of a node or constant."""

    def __init__(self, inputs: Iterable[Node], roots: Iterable[Any], start: int) -> None:
        self.of_node = {node: Instruction(None, (), NO_PARAMS, *_type(node)) for node in inputs}
        self.instructions = list(self.of_node.values())
        self._numbers: dict[Any, Instruction] = {}
        for node in reversed(ancestors([x for x in roots if isinstance(x, Node)], Node, start)):
            if node not in self.of_node:
                self.of_node[node] = self._translate(node)

    def __call__(self, x: Any, dtype: Any = None) -> Instruction:
        if not isinstance(x, Node):
            return self._constant(x, dtype)
        if x not in self.of_node:
            raise TraceError(
                f"jit met a {type(x).__name__} left over from another trace. Return such data from "
                "the function that makes it, instead of storing it."
            )
        found = self.of_node[x]
        if dtype is None or found.dtype == dtype:
            return found
        if found.dtype.kind == "i" and dtype.kind in "iu":  # NumPy refuses a number that won't fit.
            limits = {
                "low": max(np.iinfo(dtype).min, -(2**63)),
                "high": min(np.iinfo(dtype).max, 2**63 - 1),
            }
            self._add(
                Instruction(checked, (found,), limits | {"what": f"A {dtype}"}, (), found.dtype)
            )
        return self._add(
            Instruction(elementwise.cast, (found,), {"dtype": dtype}, found.shape, dtype)
        )

    def _add(self, instruction: Instruction) -> Instruction:
        self.instructions.append(instruction)
        return instruction

    def _constant(self, x: Any, dtype: Any) -> Instruction:
        if type(x) is np.ndarray and x.ndim:
            return self._add(constant(x, dtype))
        x = x[()] if type(x) is np.ndarray else x
        key = (type(x), x, math.copysign(1, x), dtype)  # 0.0 equals -0.0.
        if key not in self._numbers:
            self._numbers[key] = self._add(constant(x, dtype))
        return self._numbers[key]

    def _translate(self, node: Node) -> Instruction:
        op, (operands, saved, params) = node._op, call_of(node)
        if op is None or not operands:
            return self(peek(node))
        shape, dtype = _type(node)
        if op in identity.IDENTITIES:
            return self(operands[-1], dtype)
        if op.kind == "elementwise" and len(operands) > 1:
            # A Python number takes the type of the arrays beside it, as in NumPy.
            given = [
                self(x, _promoted(saved, data, dtype) if type(data) in (float, int) else None)
                for x, data in zip(operands, saved, strict=True)
            ]
        else:
            given = [self(x) for x in operands]
        return self._add(Instruction(op, tuple(given), params, shape, dtype))


def _promoted(saved: tuple[Any, ...], number: Any, result: np.dtype[Any]) -> Any:
    if result.kind == "f":
        return result
    common = np.result_type(*saved)
    # A comparison is exact even if the number doesn't fit the array's integer type.
    return None if result.kind == "b" and common.kind in "iu" else common


def _type(node: Node | Traced) -> tuple[tuple[int, ...], Any]:
    data = peek(node)
    if type(data) in _PYTHON_TYPES:
        return (), _PYTHON_TYPES[type(data)]
    return data.shape, data.dtype
