"""NumPy's functions that reshape, reorder and join arrays."""

import math
import operator
from itertools import accumulate
from typing import Any

import numpy as np

from tinygrad_bp.engine import FUNCTIONS, apply
from tinygrad_bp.errors import ShapeError, UnsupportedError
from tinygrad_bp.functions.dispatch import array_of, implements, many_axes, one_axis
from tinygrad_bp.ops import structure

FUNCTIONS[np.shape] = operator.attrgetter("shape")
FUNCTIONS[np.ndim] = operator.attrgetter("ndim")
FUNCTIONS[np.size] = lambda a, axis=None: a.size if axis is None else a.shape[axis]


def as_shape(shape: Any) -> tuple[int, ...]:
    """A length or several, as a tuple of Python integers."""
    several = isinstance(shape, tuple | list) or np.ndim(shape) > 0
    return tuple(map(operator.index, shape if several else [shape]))


@implements(np.reshape)
def reshape(a: Any, shape: Any, order: str = "C") -> Any:
    a, shape = array_of(a), as_shape(shape)
    if order == "F":
        return transpose(reshape(transpose(a), shape[::-1]))
    if order != "C":
        raise UnsupportedError(f"reshape has no derivative rule for order={order!r}.")
    known = -math.prod(shape)
    if shape.count(-1) == 1 and known > 0 and a.size % known == 0:
        shape = tuple(a.size // known if length == -1 else length for length in shape)
    return apply(structure.reshape, a, shape=shape)


@implements(np.ravel)
def ravel(a: Any, order: str = "C") -> Any:
    return reshape(a, array_of(a).size, order)


@implements(np.transpose)
def transpose(a: Any, axes: Any = None) -> Any:
    a = array_of(a)
    axes = tuple(reversed(range(a.ndim))) if axes is None else many_axes("transpose", axes, a.shape)
    return apply(structure.transpose, a, axes=axes) if a.ndim else reshape(a, ())


@implements(np.swapaxes)
def swapaxes(a: Any, axis1: int, axis2: int) -> Any:
    first, second = (one_axis("swapaxes", axis, a.shape) for axis in (axis1, axis2))
    axes = list(range(a.ndim))
    axes[first], axes[second] = second, first
    return transpose(a, axes)


@implements(np.moveaxis)
def moveaxis(a: Any, source: Any, destination: Any) -> Any:
    source, destination = (many_axes("moveaxis", axes, a.shape) for axes in (source, destination))
    axes = [axis for axis in range(a.ndim) if axis not in source]
    for place, axis in sorted(zip(destination, source, strict=True)):
        axes.insert(place, axis)
    return a if axes == sorted(axes) else transpose(a, axes)


@implements(np.expand_dims)
def expand_dims(a: Any, axis: Any) -> Any:
    a = array_of(a)
    count = len(axis) if isinstance(axis, tuple | list) else 1
    new, lengths = many_axes("expand_dims", axis, a.shape, count), iter(a.shape)
    return reshape(a, [1 if i in new else next(lengths) for i in range(a.ndim + count)])


@implements(np.squeeze)
def squeeze(a: Any, axis: Any = None) -> Any:
    axes = many_axes("squeeze", axis, a.shape)
    if axis is not None and any(a.shape[i] != 1 for i in axes):
        raise ShapeError(f"squeeze needs length 1 along axis {axis}, but the shape is {a.shape}.")
    return reshape(a, [n for i, n in enumerate(a.shape) if n != 1 or i not in axes])


@implements(np.broadcast_to)
def broadcast_to(array: Any, shape: Any) -> Any:
    array, shape = array_of(array), as_shape(shape)
    if array.ndim > len(shape):
        raise ShapeError(f"broadcast_to cannot stretch shape {array.shape} to {shape}.")
    return apply(structure.broadcast, array, shape=shape)


@implements(np.concatenate)
def concatenate(arrays: Any, axis: int | None = 0) -> Any:
    pieces = [ravel(a) if axis is None else array_of(a, "concatenate") for a in arrays]
    if not pieces or len({piece.ndim for piece in pieces}) > 1:
        shapes = [piece.shape for piece in pieces]
        raise ShapeError(f"concatenate needs arrays with equally many axes, but got {shapes}.")
    axis = one_axis("concatenate", 0 if axis is None else axis, pieces[0].shape)
    bounds = (0, *accumulate(piece.shape[axis] for piece in pieces))
    return apply(structure.concatenate, *pieces, axis=axis, bounds=bounds)


@implements(np.stack)
def stack(arrays: Any, axis: int = 0) -> Any:
    pieces = [array_of(a, "stack") for a in arrays]
    shapes = {piece.shape for piece in pieces}
    if len(shapes) != 1:
        raise ShapeError(f"stack needs arrays of one shape, but got {sorted(shapes)}.")
    axis = one_axis("stack", axis, pieces[0].shape, extra=1)
    keys = tuple(structure.along(axis, position) for position in range(len(pieces)))
    shape = (*pieces[0].shape[:axis], len(pieces), *pieces[0].shape[axis:])
    return apply(structure.unslice, *pieces, keys=keys, shape=shape)
