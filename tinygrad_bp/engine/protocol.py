"""What makes a node act like an ndarray: its attributes, its methods, and NumPy's dispatch."""

import math
import sys
from collections.abc import Callable, Iterator
from operator import getitem
from typing import Any, NoReturn

import numpy as np
from numpy import ndarray

from tinygrad_bp.engine.intake import stored
from tinygrad_bp.engine.modes import current_mode, refusal
from tinygrad_bp.engine.node import Node, peek
from tinygrad_bp.errors import InputError, UnsupportedError

Operator = Callable[..., Any]
# Filled by the functions package. A key is a NumPy function or ufunc, (ufunc, method name), the
# name of another library's ufunc, or a name that only methods use.
FUNCTIONS: dict[Any, Callable[..., Any]] = {}
_CASTING_MODULES = ("numpy._core._methods", "numpy.lib._nanfunctions_impl")
_FLOAT64 = np.dtype(np.float64)


def _unsupported(name: str) -> UnsupportedError:
    return UnsupportedError(
        f"{name} has no derivative rule. Write it with supported functions, give it a rule with "
        "bp.primitive, or pass .data if no gradient should flow through it."
    )


def reflected(function: Operator) -> Operator:
    """The method that Python calls when the node stands on an operator's right."""
    return lambda self, other: function(other, self)


def _method(key: Any) -> Operator:
    def method(self: Any, *args: Any, **keywords: Any) -> Any:
        if key not in FUNCTIONS:
            raise _unsupported(getattr(key, "__name__", key))
        return FUNCTIONS[key](self, *args, **keywords)

    method.__doc__ = f"As NumPy's `{getattr(key, '__name__', key)}`, with this as first argument."
    return method


class ArrayLike(Node):
    """The ndarray interface that Values and traced arrays share."""

    __slots__ = ()
    __pandas_priority__ = 5000  # Makes `series + value` come here.

    @property
    def shape(self) -> tuple[int, ...]:
        """The length of each axis; `()` for a scalar."""
        data = self._data
        return data.shape if type(data) is ndarray else getattr(peek(self), "shape", ())

    @property
    def ndim(self) -> int:
        """The number of axes."""
        data = self._data
        return data.ndim if type(data) is ndarray else len(self.shape)

    @property
    def size(self) -> int:
        """The number of elements."""
        data = self._data
        return data.size if type(data) is ndarray else math.prod(self.shape)

    @property
    def dtype(self) -> np.dtype[Any]:
        """The type of the elements."""
        data = self._data
        if type(data) is ndarray or type(data := peek(self)) is ndarray:
            dtype: np.dtype[Any] = data.dtype
            return dtype
        if sys._getframe(1).f_globals.get("__name__") in _CASTING_MODULES:
            # np.mean([u, v]) would convert its result to this type, and so leave the graph.
            raise AttributeError("dtype")
        dtype = _FLOAT64 if type(data) is float else np.result_type(data)
        return dtype

    @property
    def T(self) -> Any:
        """The axes in reverse order."""
        return FUNCTIONS[np.transpose](self)

    @property
    def mT(self) -> Any:
        """The last two axes swapped."""
        return FUNCTIONS[np.swapaxes](self, -1, -2)

    @property
    def at(self) -> Any:
        """`v.at[index].set(x)` and `.add(x)` return a changed copy, and keep the gradient."""
        return FUNCTIONS["at"](self)

    @property
    def real(self) -> Any:
        """The same numbers, since all are real."""
        return self

    @property
    def _mask(self) -> NoReturn:
        # np.ma takes the `_data` of any object, which would leave the graph. It asks for this too.
        raise InputError(
            "A masked array or np.ma function would lose the Value's gradient. Use np.where, or "
            "fill the array with .filled()."
        )

    imag = property(_method(np.imag))
    flat = property(_method(np.ravel))

    def tolist(self) -> Any:
        """Nested lists of the elements, which stay in the graph. For floats, use `.data`."""
        return self._as_objects().tolist()

    def reshape(self, *shape: Any, **keywords: Any) -> Any:
        """The same elements in another shape, given as a tuple or as separate lengths."""
        return FUNCTIONS[np.reshape](self, shape[0] if len(shape) == 1 else shape, **keywords)

    def transpose(self, *axes: Any) -> Any:
        """The axes in another order, given as a tuple or one by one; reversed by default."""
        return FUNCTIONS[np.transpose](self, axes[0] if len(axes) == 1 else axes or None)

    astype = _method(np.astype)
    copy = _method(np.copy)
    ravel = flatten = _method(np.ravel)
    squeeze, swapaxes = _method(np.squeeze), _method(np.swapaxes)
    repeat, take = _method(np.repeat), _method(np.take)
    diagonal, trace, dot = _method(np.diagonal), _method(np.trace), _method(np.dot)
    sum, mean, prod = _method(np.sum), _method(np.mean), _method(np.prod)
    max, min, clip = _method(np.max), _method(np.min), _method(np.clip)
    var, std, round = _method(np.var), _method(np.std), _method(np.round)
    cumsum, cumprod = _method(np.cumsum), _method(np.cumprod)
    argmax, argmin, argsort = _method(np.argmax), _method(np.argmin), _method(np.argsort)
    searchsorted = _method(np.searchsorted)
    any, all, nonzero = _method(np.any), _method(np.all), _method(np.nonzero)
    # NumPy calls these on each element of an object array such as np.array([u, v]).
    exp, exp2, expm1 = _method(np.exp), _method(np.exp2), _method(np.expm1)
    log, log2, log10 = _method(np.log), _method(np.log2), _method(np.log10)
    log1p, sqrt, cbrt = _method(np.log1p), _method(np.sqrt), _method(np.cbrt)
    sin, cos, tan = _method(np.sin), _method(np.cos), _method(np.tan)
    arcsin, arccos, arctan = _method(np.arcsin), _method(np.arccos), _method(np.arctan)
    sinh, cosh, tanh = _method(np.sinh), _method(np.cosh), _method(np.tanh)
    arcsinh, arccosh, arctanh = _method(np.arcsinh), _method(np.arccosh), _method(np.arctanh)
    arctan2, hypot, fabs = _method(np.arctan2), _method(np.hypot), _method(np.fabs)
    deg2rad, rad2deg = _method(np.deg2rad), _method(np.rad2deg)
    radians, degrees = _method(np.radians), _method(np.degrees)
    rint, fmod = _method(np.rint), _method(np.fmod)
    __floor__, __ceil__, __trunc__ = _method(np.floor), _method(np.ceil), _method(np.trunc)
    conj = conjugate = _method(np.conjugate)
    sigmoid, relu = _method("sigmoid"), _method("relu")

    __getitem__ = _method(getitem)
    __pos__, __neg__ = _method(np.positive), _method(np.negative)
    abs = __abs__ = _method(np.absolute)
    __matmul__, __rmatmul__ = _method(np.matmul), reflected(_method(np.matmul))
    __mod__, __rmod__ = _method(np.remainder), reflected(_method(np.remainder))
    __floordiv__, __rfloordiv__ = _method(np.floor_divide), reflected(_method(np.floor_divide))
    __divmod__, __rdivmod__ = _method(np.divmod), reflected(_method(np.divmod))
    __lt__, __le__ = _method(np.less), _method(np.less_equal)
    __gt__, __ge__ = _method(np.greater), _method(np.greater_equal)
    __and__ = __rand__ = _method(np.bitwise_and)
    __or__ = __ror__ = _method(np.bitwise_or)
    __xor__ = __rxor__ = _method(np.bitwise_xor)
    __invert__ = _method(np.invert)
    __hash__ = object.__hash__

    def __eq__(self, other: object) -> Any:
        return FUNCTIONS[np.equal](self, other) if _numeric(other) else NotImplemented

    def __ne__(self, other: object) -> Any:
        return FUNCTIONS[np.not_equal](self, other) if _numeric(other) else NotImplemented

    def __len__(self) -> int:
        if not self.shape:
            raise InputError("A scalar Value has no length and cannot be iterated over.")
        return self.shape[0]

    def __iter__(self) -> Iterator[Any]:
        return map(self.__getitem__, range(len(self)))

    def __contains__(self, item: Any) -> bool:
        return bool(np.any(self == item))

    def __round__(self, digits: int = 0) -> Any:
        return stored(self.round(digits))

    def __dir__(self) -> list[str]:
        return [name for name in super().__dir__() if name != "_mask"]  # For debuggers' sake.

    @property
    def __array__(self) -> Operator:
        if not self.shape:
            # Code that unpacks arrays until it meets scalars, as pytest.approx does, must end.
            raise AttributeError("__array__")
        return self._as_objects

    def _as_objects(self, dtype: Any = None, copy: Any = None) -> Any:
        """The elements as an array of objects, each of which stays in the graph."""
        if dtype is not None and np.dtype(dtype).kind != "O":
            self.__float__()
        return np.fromiter(self.ravel(), object).reshape(self.shape)

    def __bool__(self) -> bool:
        if varies(self):
            raise refusal(
                "follow a Python branch on traced data",
                "Use np.where(condition, a, b), or make the decision outside the function.",
            )
        return bool(peek(self))

    def __float__(self) -> NoReturn:
        if not self.tracked:
            raise refusal(
                "turn traced data into a Python number or a typed array",
                "Keep it as it is: use np.exp in place of math.exp, and x.astype(...) in place "
                "of float(x) or np.asarray(x, dtype).",
            )
        raise InputError(
            "Turning a Value into a plain number would lose its gradient. To keep it, use NumPy's "
            "functions: np.exp(v), not math.exp(v); np.stack([...]), not a[i] = v; "
            "v.astype(float), not np.asarray(v, float). To leave the graph on purpose, use "
            "v.item(), v.data or f'{v:.3f}'."
        )

    __int__ = __float__

    def __setitem__(self, index: Any, item: Any) -> NoReturn:
        if not self.tracked:
            raise refusal("assign to elements of traced data", "Use np.where(mask, new, x).")
        raise InputError(
            "A Value's elements cannot be assigned, as the graph would not see it. Write "
            "v = v.at[index].set(x) to keep the gradient, or v.data[index] = x to change the data."
        )

    def __format__(self, spec: str) -> str:
        if trace := current_mode().trace:
            trace.formatted = True
        data = peek(self)
        if spec and self.shape:
            return np.array2string(data, formatter={"all": lambda x: format(x, spec)})
        return format(data, spec) if spec else str(self)

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *inputs: Any, **keywords: Any) -> Any:
        name = ufunc.__name__
        if method == "__call__":
            function = FUNCTIONS.get(ufunc) or FUNCTIONS.get(name)
        else:
            function, name = FUNCTIONS.get((ufunc, method)), f"{name}.{method}"
        if keywords and "out" in keywords:
            problem = f"write the result of {name} into an existing array"
            fix = "Write a = a + v in place of a += v, and drop out=."
            if not self.tracked:
                raise refusal(problem, fix)
            raise InputError(f"The gradient would be lost if NumPy were to {problem}. {fix}")
        if function is None:
            raise _unsupported(name)
        if keywords and method == "__call__" and ufunc is not np.vecdot:
            raise UnsupportedError(f"{name} has no derivative rule for {', '.join(keywords)}=.")
        return function(*inputs, **keywords)

    def __array_function__(self, function: Any, types: Any, args: Any, keywords: Any) -> Any:
        if function not in FUNCTIONS:
            raise _unsupported(f"{function.__module__}.{function.__name__}")
        return FUNCTIONS[function](*args, **keywords)


def varies(node: Any) -> bool:
    """Whether this is a node whose present numbers are only an example, under `jit` or `vmap`."""
    if not isinstance(node, Node):
        return False
    mode = current_mode()
    return mode.trace is not None or (mode.mapped is not None and node._serial in mode.mapped)


def _numeric(x: Any) -> bool:
    return isinstance(x, Node | int | float | list | tuple) or hasattr(x, "__array__")
