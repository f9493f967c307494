"""NumPy's functions that reshape, reorder and join arrays."""

import math
import operator
from itertools import accumulate
from typing import Any

import numpy as np

from tinygrad_bp.engine import FUNCTIONS, apply
from tinygrad_bp.errors import ShapeError, UnsupportedError
from tinygrad_bp.functions.dispatch import array_of, implements, in_dtype, many_axes, one_axis
from tinygrad_bp.ops import structure

FUNCTIONS[np.shape] = operator.attrgetter("shape")
FUNCTIONS[np.ndim] = operator.attrgetter("ndim")


@implements(np.size)
def size(a: Any, axis: Any = None) -> int:
    return math.prod([a.shape[i] for i in many_axes("size", axis, a.shape)])


def as_shape(shape: Any) -> tuple[int, ...]:
    """A length or several, as a tuple of Python integers."""
    several = type(shape) is not int and (isinstance(shape, (tuple, list)) or np.ndim(shape) > 0)
    return tuple(map(operator.index, shape if several else [shape]))


@implements(np.reshape)
def reshape(a: Any, shape: Any, order: str = "C", *, copy: bool | None = None) -> Any:
    a, shape = array_of(a), as_shape(shape)
    if order == "F":
        return transpose(reshape(transpose(a), shape[::-1]))
    if order != "C":
        raise UnsupportedError(f"A Value has no memory layout for order={order!r}. Use 'C' or 'F'.")
    if shape.count(-1) == 1 and (known := -math.prod(shape)) > 0 and a.size % known == 0:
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
    if len(source) != len(destination):
        raise ShapeError(f"moveaxis needs as many places as axes, not {destination} for {source}.")
    axes = [axis for axis in range(a.ndim) if axis not in source]
    for place, axis in sorted(zip(destination, source, strict=True)):
        axes.insert(place, axis)
    return a if axes == sorted(axes) else transpose(a, axes)


@implements(np.matrix_transpose, np.linalg.matrix_transpose)
def matrix_transpose(x: Any) -> Any:
    return swapaxes(x, -1, -2)


@implements(np.rollaxis)
def rollaxis(a: Any, axis: int, start: int = 0) -> Any:
    axis = one_axis("rollaxis", axis, a.shape)
    start = start if start == a.ndim else one_axis("rollaxis", start, a.shape)
    return moveaxis(a, axis, start - (axis < start))


def slice_along(a: Any, axis: int, start: Any = None, stop: Any = None, step: Any = None) -> Any:
    """`a[..., start:stop:step, ...]` on one axis, counted from the front."""
    return apply(structure.slice_, a, key=structure.along(axis, slice(start, stop, step)))


def with_length(shape: tuple[int, ...], axis: int, *lengths: int) -> tuple[int, ...]:
    """`shape`, with these lengths in place of the one at `axis`, counted from the front."""
    return (*shape[:axis], *lengths, *shape[axis + 1 :])


def axis_or_flat(name: str, a: Any, axis: int | None) -> tuple[Any, int]:
    """The array and the axis counted from the front, where None means the flattened array."""
    a = array_of(a, name)
    if a.ndim != 1 and (axis is None or not a.ndim):
        a = ravel(a)
    return a, one_axis(name, axis or 0, a.shape)


@implements(np.flip)
def flip(m: Any, axis: Any = None) -> Any:
    m = array_of(m, "flip")
    axes = many_axes("flip", axis, m.shape)
    key = tuple(slice(None, None, -1 if i in axes else None) for i in range(m.ndim))
    return apply(structure.slice_, m, key=key)


implements(np.flipud)(lambda m: flip(m, 0))
implements(np.fliplr)(lambda m: flip(m, 1))


@implements(np.rot90)
def rot90(m: Any, k: int = 1, axes: Any = (0, 1)) -> Any:
    first, second = many_axes("rot90", axes, m.shape)
    flipped = flip(m, [(), second, (first, second), first][k % 4])
    return swapaxes(flipped, first, second) if k % 2 else flipped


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
def broadcast_to(array: Any, shape: Any, subok: bool = False) -> Any:
    array, shape = array_of(array), as_shape(shape)
    if array.ndim > len(shape):
        raise ShapeError(f"broadcast_to cannot stretch shape {array.shape} to {shape}.")
    return apply(structure.broadcast, array, shape=shape)


@implements(np.broadcast_arrays)
def broadcast_arrays(*args: Any, subok: bool = False) -> tuple[Any, ...]:
    arrays = [array_of(a, "broadcast_arrays") for a in args]
    shape = np.broadcast_shapes(*(a.shape for a in arrays))
    return tuple(a if a.shape == shape else broadcast_to(a, shape) for a in arrays)


def with_rank(a: Any, rank: int) -> Any:
    """`a` with axes of length 1 put in front, until it has at least this many."""
    a = array_of(a)
    return a if a.ndim >= rank else reshape(a, (1,) * (rank - a.ndim) + a.shape)


def as_3d(a: Any) -> Any:
    """`np.atleast_3d` of one array."""
    a = with_rank(a, 2)
    return a if a.ndim > 2 else expand_dims(a, 2)


def _one_or_all(results: list[Any]) -> Any:
    return results[0] if len(results) == 1 else tuple(results)


implements(np.atleast_1d)(lambda *arys: _one_or_all([with_rank(a, 1) for a in arys]))
implements(np.atleast_2d)(lambda *arys: _one_or_all([with_rank(a, 2) for a in arys]))
implements(np.atleast_3d)(lambda *arys: _one_or_all([as_3d(a) for a in arys]))


@implements(np.concatenate)
def concatenate(arrays: Any, axis: int | None = 0, *, dtype: Any = None) -> Any:
    pieces = [in_dtype(ravel(a) if axis is None else a, dtype) for a in arrays]
    if not pieces or len({piece.ndim for piece in pieces}) > 1:
        shapes = [piece.shape for piece in pieces]
        raise ShapeError(f"concatenate needs arrays with equally many axes, but got {shapes}.")
    axis = one_axis("concatenate", 0 if axis is None else axis, pieces[0].shape)
    bounds = (0, *accumulate(piece.shape[axis] for piece in pieces))
    return apply(structure.concatenate, *pieces, axis=axis, bounds=bounds)


@implements(np.stack)
def stack(arrays: Any, axis: int = 0, *, dtype: Any = None) -> Any:
    pieces = [array_of(a, "stack") if dtype is None else in_dtype(a, dtype) for a in arrays]
    shapes = {piece.shape for piece in pieces}
    if len(shapes) != 1:
        raise ShapeError(f"stack needs arrays of one shape, but got {sorted(shapes)}.")
    (shape,) = shapes
    axis = one_axis("stack", axis, shape, extra=1)
    keys = tuple(structure.along(axis, position) for position in range(len(pieces)))
    shape = (*shape[:axis], len(pieces), *shape[axis:])
    return apply(structure.unslice, *pieces, keys=keys, shape=shape)
