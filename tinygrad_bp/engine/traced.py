"""The stand-in for plain data while `jit` or `vmap` records a function."""

import operator
import sys
from typing import Any

import numpy as np

from tinygrad_bp.engine.modes import Mode, current_mode, refusal
from tinygrad_bp.engine.node import NO_CALL, Call, make_node
from tinygrad_bp.engine.protocol import FUNCTIONS, ArrayLike, Operator, reflected
from tinygrad_bp.errors import ShapeError, TraceError, user_line
from tinygrad_bp.ops import Op, structure

_NUMBERS = (float, int, bool)


def _as_python_does(ufunc: np.ufunc, counts: bool = True) -> Operator:
    """An operator for traced data. Python numbers give a Python number, which keeps float32.

    If it `counts`, a Python bool is the integer 0 or 1.
    """

    def function(*operands: Any) -> Any:
        numbers = [x._data if type(x) is Traced else x for x in operands]
        if not all(type(x) in _NUMBERS for x in numbers):
            return FUNCTIONS[ufunc](*operands)
        if counts:
            operands = tuple(
                _as_integer(x) if type(n) is bool else x
                for x, n in zip(operands, numbers, strict=True)
            )
        if ufunc is np.power and float not in map(type, numbers) and operands[1] < 0:
            operands = (1.0 * operands[0], operands[1])  # Python gives a float.
        return FUNCTIONS[ufunc](*operands).item()

    return function


_equal, _unequal = _as_python_does(np.equal), _as_python_does(np.not_equal)


def _as_integer(x: Any) -> Any:
    return x.astype(np.int64).item() if type(x) is Traced else int(x)


def _called_by_user() -> bool:
    return not sys._getframe(2).f_globals.get("__name__", "").startswith("tinygrad_bp")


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
        dtype = {"f": np.float64, "b": np.bool_}.get(self.dtype.kind, np.int64)
        number = (self.reshape(()) if self.shape else self).astype(dtype)
        number._data = number._data.item()
        return number  # type: ignore[no-any-return]

    def tolist(self) -> Any:
        """Nested lists of the elements, which then act as Python numbers."""
        return [x.tolist() for x in self] if self.shape else self.item()

    def _is_fixed(self) -> bool:
        """Whether only integer arguments decide this. If so, other integers will trace again."""
        trace = current_mode().trace
        return bool(trace and not self.shape and trace.specialize(self))

    def __index__(self) -> int:
        if self.dtype.kind in "iu" and self._is_fixed():
            return operator.index(self._data)
        raise refusal(
            "use traced data as a size, a key, or an index into a list or a captured array",
            "Pass the array as an argument too, so that it is traced.",
        )

    def __bool__(self) -> bool:
        return bool(self._data) if self._is_fixed() else super().__bool__()

    def __format__(self, spec: str) -> str:
        return format(self._data, spec) if self._is_fixed() else super().__format__(spec)

    def __str__(self) -> str:
        return str(self._data) if self._is_fixed() else repr(self)

    # The package tells nodes apart by identity and by class. To the user's dicts and isinstance
    # tests, which would otherwise silently take another branch, this is the data it stands for.
    def __hash__(self) -> int:
        return hash(self.__index__()) if _called_by_user() else object.__hash__(self)

    @property  # type: ignore[misc]
    def __class__(self) -> Any:
        return type(self._data) if _called_by_user() and current_mode().tracing else Traced

    def __round__(self, digits: int | None = None) -> Any:
        if type(self._data) not in _NUMBERS:
            return self.round(digits or 0)
        return _as_integer(np.rint(self)) if digits is None else self.round(digits).item()

    def __eq__(self, other: object) -> Any:
        return _equal(self, other) if type(other) in (*_NUMBERS, Traced) else super().__eq__(other)

    def __ne__(self, other: object) -> Any:
        return (
            _unequal(self, other) if type(other) in (*_NUMBERS, Traced) else super().__ne__(other)
        )

    def __divmod__(self, other: Any) -> Any:
        return self // other, self % other

    def __repr__(self) -> str:
        if trace := current_mode().trace:
            trace.formatted = True
        return f"Traced({self._data!s})"

    __add__, __sub__ = _as_python_does(np.add), _as_python_does(np.subtract)
    __mul__, __pow__ = _as_python_does(np.multiply), _as_python_does(np.power)
    __truediv__ = _as_python_does(np.divide)
    __neg__, __abs__ = _as_python_does(np.negative), _as_python_does(np.absolute)
    __floordiv__, __mod__ = _as_python_does(np.floor_divide), _as_python_does(np.remainder)
    __rfloordiv__, __rmod__ = reflected(__floordiv__), reflected(__mod__)
    __lt__, __le__ = _as_python_does(np.less), _as_python_does(np.less_equal)
    __gt__, __ge__ = _as_python_does(np.greater), _as_python_does(np.greater_equal)
    __and__ = __rand__ = _as_python_does(np.bitwise_and, counts=False)
    __or__ = __ror__ = _as_python_does(np.bitwise_or, counts=False)
    __xor__ = __rxor__ = _as_python_does(np.bitwise_xor, counts=False)
    __invert__ = _as_python_does(np.invert)
    __radd__, __rsub__, __rmul__ = reflected(__add__), reflected(__sub__), reflected(__mul__)
    __rtruediv__, __rpow__ = reflected(__truediv__), reflected(__pow__)
    __iadd__, __isub__, __imul__ = map(_overwriting, (__add__, __sub__, __mul__))
    __itruediv__, __ipow__ = _overwriting(__truediv__), _overwriting(__pow__)
    __iand__, __ior__ = _overwriting(operator.and_), _overwriting(operator.or_)
    __ixor__, __imod__ = _overwriting(operator.xor), _overwriting(operator.mod)
    __ifloordiv__, __imatmul__ = _overwriting(operator.floordiv), _overwriting(operator.matmul)
