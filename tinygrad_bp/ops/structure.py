"""Operations that move elements about. Each one's derivative is another of them."""

import math
from typing import Any

import numpy as np

from tinygrad_bp.ops.op import define

Shape = tuple[int, ...]
_SMALL = 2048  # Below this many elements, filling an array is quicker than making a view.


def _reshape(x: Any, shape: Shape) -> Any:
    return np.asarray(x).reshape(shape)


def _transpose(x: Any, axes: Shape) -> Any:
    return np.asarray(x).transpose(axes)


def _broadcast(x: Any, shape: Shape) -> Any:
    if math.prod(shape) >= _SMALL:
        return np.broadcast_to(x, shape)
    filled = np.empty(shape, np.asarray(x).dtype)
    filled[...] = x
    return filled


def _slice(x: Any, key: tuple[Any, ...]) -> Any:
    return np.asarray(x)[key]


def _unslice(*pieces: Any, keys: tuple[Any, ...], shape: Shape) -> Any:
    dtypes = {np.asarray(piece).dtype for piece in pieces}
    total = np.zeros(shape, np.result_type(*dtypes) if len(dtypes) > 1 else dtypes.pop())
    apart = len(keys) == 1 or _is_stack(keys)
    for key, piece in zip(keys, pieces, strict=True):
        if apart:
            total[key] = piece  # Adding would lose the sign of -0.0.
        else:
            total[key] += piece
    return total


def _is_stack(keys: tuple[Any, ...]) -> bool:
    front = keys[0][:-1]
    return keys == tuple([(*front, position) for position in range(len(keys))])


def _gather(x: Any, *indices: Any) -> Any:
    return x[indices]


def _scatter(x: Any, *indices: Any, shape: Shape) -> Any:
    total = np.zeros(shape, x.dtype)
    np.add.at(total, indices, x)
    return total


def _concatenate(*pieces: Any, axis: int, bounds: Shape) -> Any:
    return np.concatenate(pieces, axis)


def along(axis: int, key: Any) -> tuple[Any, ...]:
    """The index that applies `key` to one axis, counted from the front."""
    return (*(slice(None),) * axis, key)


reshape = define(
    "reshape", "move", _reshape, lambda m, g, out, x, shape: m.reshape(g, shape=x.shape),
    linear=True,
)  # fmt: skip
transpose = define(
    "transpose",
    "move",
    _transpose,
    lambda m, g, out, x, axes: m.transpose(g, axes=tuple(map(axes.index, range(len(axes))))),
    linear=True,
)
# The sweep sums a gradient over the axes that were broadcast.
broadcast = define("broadcast", "move", _broadcast, lambda m, g, out, x, shape: g, linear=True)
# `key` is a tuple of integers, slices, None and `...`.
slice_ = define(
    "slice", "move", _slice, lambda m, g, out, x, key: m.unslice(g, keys=(key,), shape=x.shape),
    linear=True,
)  # fmt: skip
# Zeros, with each piece added at its key.
unslice = define(
    "unslice",
    "move",
    _unslice,
    lambda m, g, position, keys, shape: m.slice(g, key=keys[position]),
    linear=True,
    variadic=True,
)
# One integer array for each leading axis of x.
gather = define(
    "gather", "move", _gather, lambda m, g, out, x, *indices: m.scatter(g, *indices, shape=x.shape),
    linear=True,
)  # fmt: skip
# Zeros, with x added at the indices. x has the shape that `gather` would return.
scatter = define(
    "scatter", "move", _scatter, lambda m, g, out, x, *indices, shape: m.gather(g, *indices),
    linear=True,
)  # fmt: skip
# Piece i fills bounds[i]:bounds[i + 1] of the axis.
concatenate = define(
    "concatenate",
    "move",
    _concatenate,
    lambda m, g, position, axis, bounds: m.slice(
        g, key=along(axis, slice(bounds[position], bounds[position + 1]))
    ),
    linear=True,
    variadic=True,
)

VIEWS = frozenset({reshape, transpose, broadcast, slice_})
