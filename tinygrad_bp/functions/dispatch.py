"""Registers functions with NumPy's dispatch, and checks the arguments that many of them share."""

import inspect
import operator
from collections.abc import Callable
from functools import wraps
from typing import Any, TypeVar, cast

import numpy as np

from tinygrad_bp.engine import FUNCTIONS, Node, as_operand, refusal, varies
from tinygrad_bp.engine.node import mark_scope, next_serial, peek
from tinygrad_bp.errors import ShapeError, UnsupportedError

F = TypeVar("F", bound=Callable[..., Any])


def composite(function: F, name: str | None = None) -> F:
    """Make a function of several ops count as one operation in pictures and explanations."""
    name = name or function.__name__.rstrip("_")

    @wraps(function)
    def one_operation(*args: Any, **keywords: Any) -> Any:
        start = next_serial()
        try:
            result = function(*args, **keywords)
        except TypeError as error:
            if error.__traceback__ and error.__traceback__.tb_next:
                raise
            return _without_defaults(one_operation, name, args, keywords, error)
        mark_scope(result, name, start)
        return result

    return cast(F, one_operation)


def _without_defaults(
    function: Any, name: str, args: Any, keywords: dict[str, Any], error: TypeError
) -> Any:
    """Retry a call without keywords such as `out=None`, or name the one that has no rule."""
    known = inspect.signature(function).parameters
    unknown = [keyword for keyword in keywords if keyword not in known]
    if not unknown:
        raise UnsupportedError(f"{name} has no derivative rule for these arguments: {error}")
    for keyword in unknown:
        if keywords.pop(keyword) is not None:
            raise UnsupportedError(f"{name} has no derivative rule for {keyword}=. Leave it out.")
    return function(*args, **keywords)


def implements(*keys: Any) -> Callable[[F], F]:
    """Register a function as what these NumPy functions do to Values."""

    def register(function: F) -> F:
        for key in keys:
            FUNCTIONS[key] = composite(function, _name_of(key))
        return function

    return register


def _name_of(key: Any) -> str:
    return ".".join(map(_name_of, key)) if isinstance(key, tuple) else getattr(key, "__name__", key)


def array_of(x: Any, user: str = "A function") -> Any:
    """`x` as a node or as NumPy data, so that it has a shape and a dtype."""
    if isinstance(x, Node):
        return x
    x = as_operand(x, user)
    return x if hasattr(x, "shape") else np.asarray(x)[()]


def concrete(x: Any, use: str) -> Any:
    """The numbers of `x`, where they decide a shape. A trace cannot follow that."""
    if varies(x):
        raise refusal(
            f"give {use} a shape that depends on traced data",
            "Keep the shape fixed, as in np.where(mask, x, 0).",
        )
    return peek(x) if isinstance(x, Node) else x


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
    if not isinstance(axis, tuple | list | np.ndarray | range):
        return (one_axis(name, axis, shape, extra),)
    axes = tuple(one_axis(name, one, shape, extra) for one in axis)
    if len(set(axes)) < len(axes):
        raise ShapeError(f"{name} got a repeated axis in {axis}.")
    return axes


class _AxisError(ShapeError, np.exceptions.AxisError):
    pass
