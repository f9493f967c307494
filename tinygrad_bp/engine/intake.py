"""Turns the numbers that users hold into NumPy's, or says why they cannot be used."""

from decimal import Decimal
from numbers import Real
from typing import Any

import numpy as np
from numpy import float64, ndarray

from tinygrad_bp.engine.node import Node
from tinygrad_bp.errors import InputError, RangeError, ShapeError

_FIXES = {
    "c": ("complex numbers", "Use the real and imaginary parts as separate inputs."),
    "U": ("text", "Convert it to numbers first."),
    "S": ("text", "Convert it to numbers first."),
}


def holds_nodes(x: Any) -> bool:
    """Whether `x` is a list, tuple or object array with a Value somewhere inside."""
    if isinstance(x, np.ndarray):
        return x.dtype == object and any(isinstance(item, Node) for item in x.flat)
    return isinstance(x, list | tuple) and any(
        type(item) is not float and (isinstance(item, Node) or holds_nodes(item)) for item in x
    )


def _masked(x: Any) -> bool:
    if isinstance(x, list | tuple):
        return any(_masked(item) for item in x if type(item) not in (float, int))
    return isinstance(x, np.ndarray) and hasattr(x, "mask")


def as_array(x: Any, user: str) -> Any:
    """`x` as an array of booleans, integers or floats, which may share its memory."""
    if _masked(x):
        raise InputError(f"{user} got a masked array. Use np.where, or fill it with .filled().")
    if type(x) is np.matrix and user in ("multiply", "power"):
        raise InputError(f"{user} got an np.matrix, whose * and ** differ. Use np.asarray and @.")
    try:
        array = np.asarray(x)
    except ValueError as error:
        raise ShapeError(f"{user} got rows of different lengths: {error}") from None
    kind = array.dtype.kind
    if kind == "O":
        return _from_objects(array, x, user)
    if kind not in "fiub" or array.dtype.itemsize > 8:
        what, fix = _FIXES.get(kind, (f"dtype {array.dtype}", "Convert it with .astype(float)."))
        raise InputError(f"{user} needs real numbers, but got {what} ({type(x).__name__}). {fix}")
    return array if array.dtype.isnative else array.astype(array.dtype.newbyteorder())


def _from_objects(array: Any, x: Any, user: str) -> Any:
    for item in array.flat:
        if isinstance(item, Node):
            raise InputError(
                f"{user} got a {type(x).__name__} of Values. Join them with np.stack(list(...))."
            )
        if not isinstance(item, Real | Decimal | np.bool_):
            raise InputError(f"{user} needs real numbers, but got {type(item).__name__}.")
    try:
        return array.astype(float)
    except OverflowError:
        raise RangeError(f"{user} got a number too large for float64.") from None


def float_type(dtype: Any) -> Any:
    """The type that a Value of such numbers has: float32 for the narrow floats, else float64."""
    return np.dtype(np.float32 if dtype.kind == "f" and dtype.itemsize <= 4 else np.float64)


def as_data(x: Any, user: str, dtype: Any = None) -> Any:
    """A private copy of `x`, in the form that a Value stores."""
    if type(x) is ndarray and x.dtype == (float64 if dtype is None else dtype):
        return stored(x.copy())
    if isinstance(x, Node) or holds_nodes(x):
        raise InputError(
            f"{user} needs plain numbers, but got a Value. Use np.stack([...]) to join Values and "
            "keep their gradients, or .data to leave the graph."
        )
    array = as_array(x, user)
    return stored(array.astype(dtype or float_type(array.dtype), order="C"))


def stored(data: Any) -> Any:
    """A float64 scalar as a Python float, a float32 one as NumPy's scalar, an array as it is."""
    if type(data) is ndarray and not data.ndim:
        data = data[()]
    return float(data) if type(data) is float64 else data
