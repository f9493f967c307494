"""The stand-in for plain data while `jit` or `vmap` records a function."""

import operator
from typing import Any

import numpy as np

from tinygrad_bp.engine.modes import Mode, current_mode, refusal
from tinygrad_bp.engine.node import NO_CALL, Call, call_of, make_node
from tinygrad_bp.engine.protocol import FUNCTIONS, ArrayLike, Operator, reflected
from tinygrad_bp.errors import ShapeError, TraceError, user_line
from tinygrad_bp.ops import Op, structure


def _as_python_does(ufunc: np.ufunc) -> Operator:
    """An operator for traced data. Python numbers give a Python number, which keeps float32."""

    def function(*operands: Any) -> Any:
        result = FUNCTIONS[ufunc](*operands)
        if type(result) is Traced and all(type(x) in (float, int) for x in call_of(result)[1]):
            result._data = np.asarray(result._data).item()
        return result

    return function


def _overwriting(function: Operator) -> Operator:
    def method(self: "Traced", other: Any) -> Any:
        result = function(self, other)
        if type(self._data) is not np.ndarray:
            return result
        if result.shape != self.shape or not np.can_cast(result.dtype, self.dtype, "same_kind"):
            raise ShapeError(
                f"Cannot store {result.dtype}{result.shape} in {self.dtype}{self.shape}."
            )
        if self.memory["argument"]:
            raise refusal("change an argument in place", "Write x = x + y in place of x += y.")
        result = result.astype(self.dtype)
        self.memory["overwritten"] = user_line()
        return result

    return method


class Traced(ArrayLike):
    """Stands for a plain array or number while `jit` or `vmap` runs a function on one example."""

    __slots__ = ("memory",)
    memory: dict[str, Any]  # Shared with the views of this array.

    @staticmethod
    def result(data: Any, op: Op | None = None, call: Call = NO_CALL) -> "Traced":
        """The result of an op or, without one, an input of the trace."""
        node: Traced = make_node(Traced, data, op, call)
        viewed = call[0][0] if op in structure.VIEWS else None
        shares = type(viewed) is Traced and type(data) is np.ndarray
        node.memory = viewed.memory if shares else {"argument": False, "overwritten": None}  # type: ignore[union-attr]
        return node

    def example(self, mode: Mode) -> Any:
        """The numbers of the example, if they are still valid."""
        if not mode.tracing:
            raise TraceError(
                "This array was made inside jit or vmap and has no numbers outside it. "
                "Return it from the function instead of storing it."
            )
        if self.memory["overwritten"] and not mode.sweeping:
            raise refusal(
                f"use another name for an array changed in place ({self.memory['overwritten']})",
                "Write x = x + y in place of x += y.",
            )
        return self._data

    def item(self) -> "Traced":
        """The one element, which then acts as a Python number."""
        number = self.reshape(())
        dtype = {"f": np.float64, "b": np.bool_}.get(self.dtype.kind, np.int64)
        number = number.astype(dtype)
        number._data = number._data.item()
        return number  # type: ignore[no-any-return]

    def __index__(self) -> int:
        trace = current_mode().trace
        if self.dtype.kind in "iu" and not self.shape and trace and trace.specialize(self):
            return operator.index(self._data)
        raise refusal(
            "use traced data as a size, or as an index into a list or a captured array",
            "Pass the array as an argument too, so that it is traced.",
        )

    def __repr__(self) -> str:
        if trace := current_mode().trace:
            trace.formatted = True
        return f"Traced({self._data!s})"

    __add__, __sub__ = _as_python_does(np.add), _as_python_does(np.subtract)
    __mul__, __pow__ = _as_python_does(np.multiply), _as_python_does(np.power)
    __truediv__ = _as_python_does(np.divide)
    __neg__, __abs__ = _as_python_does(np.negative), _as_python_does(np.absolute)
    __radd__, __rsub__, __rmul__ = reflected(__add__), reflected(__sub__), reflected(__mul__)
    __rtruediv__, __rpow__ = reflected(__truediv__), reflected(__pow__)
    __iadd__, __isub__, __imul__ = map(_overwriting, (__add__, __sub__, __mul__))
    __itruediv__, __ipow__ = _overwriting(__truediv__), _overwriting(__pow__)
    __iand__, __ior__ = _overwriting(operator.and_), _overwriting(operator.or_)
    __ixor__, __imod__ = _overwriting(operator.xor), _overwriting(operator.mod)
    __ifloordiv__, __imatmul__ = _overwriting(operator.floordiv), _overwriting(operator.matmul)
