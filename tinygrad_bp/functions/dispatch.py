"""Registers functions with NumPy's dispatch, and checks the arguments that many of them share."""

import inspect
import operator
from collections.abc import Callable, Mapping
from functools import wraps
from typing import Any, TypeVar, cast

import numpy as np

from tinygrad_bp.engine import FUNCTIONS, Node, Value, apply, as_operand, refusal, varies
from tinygrad_bp.engine.intake import holds_nodes
from tinygrad_bp.engine.node import mark_scope, next_serial, peek
from tinygrad_bp.errors import RangeError, ShapeError, UnsupportedError
from tinygrad_bp.ops import constant, identity

F = TypeVar("F", bound=Callable[..., Any])


def composite(function: F, name: str | None = None, like: Any = None) -> F:
    """Make a function of several ops count as one operation in pictures and explanations.

    It also takes the other arguments of the NumPy function `like`, if they have their defaults.
    """
    name = name or function.__name__.rstrip("_")

    @wraps(function)
    def one_operation(*args: Any, **keywords: Any) -> Any:
        start = next_serial()
        try:
            result = function(*args, **keywords) if keywords else function(*args)
        except TypeError as error:
            if error.__traceback__ and error.__traceback__.tb_next:
                raise
            return _without_defaults(one_operation, name, like, args, keywords, error)
        mark_scope(result, name, start)
        return result

    return cast(F, one_operation)


def _without_defaults(
    function: Any, name: str, like: Any, args: Any, keywords: dict[str, Any], error: TypeError
) -> Any:
    """Retry a call without arguments such as `out=None`, or name the one that has no rule."""
    ours, theirs = _parameters(function), _parameters(like)
    count = sum(parameter.kind < parameter.KEYWORD_ONLY for parameter in ours.values())
    surplus = dict(zip([*theirs][count:], args[count:], strict=False))
    unknown = [keyword for keyword in surplus | keywords if keyword not in ours]
    if not (surplus or unknown) or count + len(surplus) < len(args):
        raise UnsupportedError(f"{name} has no derivative rule for these arguments: {error}")
    keywords = surplus | keywords
    for keyword in unknown:
        given, default = keywords.pop(keyword), getattr(theirs.get(keyword), "default", None)
        if given is not None and not (type(given) is type(default) and given == default):
            raise UnsupportedError(f"{name} has no derivative rule for {keyword}=. Leave it out.")
    return function(*args[:count] if surplus else args, **keywords)


def _parameters(function: Any) -> Mapping[str, inspect.Parameter]:
    try:
        return inspect.signature(function).parameters
    except (TypeError, ValueError):  # Not a function, or one written in C.
        return {}


def implements(*keys: Any) -> Callable[[F], F]:
    """Register a function as what these NumPy functions do to Values."""

    def register(function: F) -> F:
        for key in keys:
            FUNCTIONS[key] = composite(function, name_of(key), like=key)
        return function

    return register


def name_of(key: Any) -> str:
    """What a key of the dispatch table is called, as in "sum" or "add.reduce"."""
    return ".".join(map(name_of, key)) if isinstance(key, tuple) else getattr(key, "__name__", key)


def array_of(x: Any, user: str = "A function") -> Any:
    """`x` as a node or as NumPy data, so that it has a shape and a dtype."""
    if isinstance(x, Node):
        return x
    x = as_operand(x, user)
    return x if hasattr(x, "shape") else np.asarray(x)[()]


def float_array(x: Any, user: str = "A function") -> Any:
    """`array_of(x)`, with integers and booleans turned into float64."""
    if type(x) is Value:
        return x
    x = array_of(x, user)
    return x if x.dtype.kind == "f" else x.astype(np.float64)


def in_dtype(x: Any, dtype: Any) -> Any:
    """`array_of(x)` in this type, or in its own if that is None."""
    x = array_of(x)
    return x if dtype is None or x.dtype == dtype else x.astype(dtype)


def in_common_dtype(*operands: Any, floats: bool = False) -> list[Any]:
    """The operands in the one type that a ufunc would compute in."""
    numbers = [as_operand(x, "A ufunc") for x in operands]
    dtype = np.result_type(*(getattr(x, "dtype", x) for x in numbers))
    return [in_dtype(x, np.promote_types(dtype, np.float32) if floats else dtype) for x in numbers]


def detached(x: Any) -> Any:
    """The numbers of `x`, through which no gradient flows. A trace still follows them."""
    return array_of(apply(identity.detach, x)) if isinstance(x, Value) else x


def with_numbers(formula: Any, numbers: Any) -> Any:
    """`numbers` with the derivatives of `formula`, which equals them but for rounding."""
    return apply(identity.alias, formula, numbers) if isinstance(formula, Value) else numbers


def concrete(x: Any, use: str) -> Any:
    """The numbers of `x`, where they decide a shape. A trace cannot follow that."""
    x = array_of(x, use) if holds_nodes(x) else x
    if varies(x):
        raise refusal(
            f"give {use} a shape that depends on traced data",
            "Keep the shape fixed, as in np.where(mask, x, 0).",
        )
    return peek(x) if isinstance(x, Node) else x


def within(x: Any, low: float, high: float, what: str) -> Any:
    """`x` with its gradient, checked to lie in a range, by compiled code too."""
    return with_numbers(x, apply(constant.checked, x, low=low, high=high, what=what))


def refuse_zero(x: Any, message: str) -> None:
    """Raise as NumPy does if `x` holds a zero. Under a trace, inf or NaN will show it instead."""
    if not varies(x) and np.any(x == 0):
        raise _ZeroError(message)


def one_axis(name: str, axis: Any, shape: tuple[int, ...], extra: int = 0) -> int:
    """The axis counted from the front, for an array of this shape with `extra` more axes."""
    axis, ndim = operator.index(axis), len(shape) + extra
    if not -ndim <= axis < ndim:
        raise _AxisError(f"{name} got axis {axis}, which is out of bounds for shape {shape}.")
    return int(axis % ndim)


def many_axes(name: str, axis: Any, shape: tuple[int, ...], extra: int = 0) -> tuple[int, ...]:
    """None, one axis or several, as a tuple of distinct axes counted from the front."""
    if axis is None:
        return tuple(range(len(shape)))
    if not isinstance(axis, (tuple, list, np.ndarray, range)):
        return (one_axis(name, axis, shape, extra),)
    axes = tuple([one_axis(name, one, shape, extra) for one in axis])
    if len(set(axes)) < len(axes):
        raise ShapeError(f"{name} got a repeated axis in {axis}.")
    return axes


class _AxisError(ShapeError, np.exceptions.AxisError):
    pass


class _ZeroError(RangeError, ZeroDivisionError):
    pass
