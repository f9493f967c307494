"""NumPy's functions that join, split and repeat arrays, and that make grids."""

import math
import operator
from itertools import accumulate, pairwise
from typing import Any

import numpy as np

from tinygrad_bp.engine import Node, apply, as_operand
from tinygrad_bp.errors import RangeError, ShapeError
from tinygrad_bp.functions.dispatch import (
    array_of,
    concrete,
    implements,
    in_dtype,
    one_axis,
    refuse_zero,
)
from tinygrad_bp.functions.selection import take
from tinygrad_bp.functions.shapes import (
    as_3d,
    as_shape,
    axis_or_flat,
    broadcast_arrays,
    broadcast_to,
    concatenate,
    expand_dims,
    moveaxis,
    reshape,
    slice_along,
    stack,
    with_length,
    with_rank,
)
from tinygrad_bp.ops import structure


@implements(np.vstack)
def vstack(tup: Any, *, dtype: Any = None) -> Any:
    return concatenate([with_rank(a, 2) for a in tup], dtype=dtype)


@implements(np.hstack)
def hstack(tup: Any, *, dtype: Any = None) -> Any:
    pieces = [with_rank(a, 1) for a in tup]
    return concatenate(pieces, int(pieces[0].ndim > 1), dtype=dtype)


@implements(np.dstack)
def dstack(tup: Any) -> Any:
    return concatenate([as_3d(a) for a in tup], 2)


@implements(np.column_stack)
def column_stack(tup: Any) -> Any:
    pieces = map(array_of, tup)
    return concatenate([a if a.ndim > 1 else reshape(a, (a.size, 1)) for a in pieces], 1)


@implements(np.append)
def append(arr: Any, values: Any, axis: int | None = None) -> Any:
    return concatenate([arr, values], axis)


@implements(np.block)
def block(arrays: Any) -> Any:
    depth, level = 0, [arrays]
    while level and all(type(item) is list for item in level):
        depth, level = depth + 1, [part for item in level for part in item]
    if any(isinstance(item, list | tuple) for item in level):
        raise ShapeError("block needs lists, not tuples, that are all nested equally deep.")
    rank = max(depth, *(array_of(item, "block").ndim for item in level))

    def joined(item: Any, axis: int) -> Any:
        if not axis:
            return with_rank(item, rank)
        return concatenate([joined(part, axis + 1) for part in item], axis)

    return joined(arrays, -depth)


@implements(np.array_split)
def array_split(ary: Any, indices_or_sections: Any, axis: int = 0) -> list[Any]:
    ary, cuts = array_of(ary, "split"), concrete(indices_or_sections, "split")
    axis = one_axis("split", axis, ary.shape)
    if not np.ndim(cuts):
        if cuts < 1:
            raise RangeError(f"split needs at least one section, but got {cuts}.")
        each, longer = divmod(ary.shape[axis], int(cuts))
        cuts = accumulate(each + (i < longer) for i in range(int(cuts) - 1))
    bounds = [0, *map(operator.index, cuts), None]
    return [slice_along(ary, axis, start, stop) for start, stop in pairwise(bounds)]


@implements(np.split)
def split(ary: Any, indices_or_sections: Any, axis: int = 0) -> list[Any]:
    pieces = array_split(ary, indices_or_sections, axis)
    if not np.ndim(indices_or_sections) and pieces[0].shape != pieces[-1].shape:
        raise ShapeError(
            f"split cannot cut axis {axis} of shape {ary.shape} into {len(pieces)} equal parts. "
            "Use np.array_split."
        )
    return pieces


implements(np.vsplit)(lambda ary, indices_or_sections: split(ary, indices_or_sections, 0))
implements(np.dsplit)(lambda ary, indices_or_sections: split(ary, indices_or_sections, 2))


@implements(np.hsplit)
def hsplit(ary: Any, indices_or_sections: Any) -> list[Any]:
    return split(ary, indices_or_sections, int(ary.ndim > 1))


@implements(np.unstack)
def unstack(x: Any, *, axis: int = 0) -> tuple[Any, ...]:
    axis = one_axis("unstack", axis, x.shape)
    keys = (structure.along(axis, i) for i in range(x.shape[axis]))
    return tuple(apply(structure.slice_, x, key=key) for key in keys)


@implements(np.apply_along_axis)
def apply_along_axis(func1d: Any, axis: int, arr: Any, *args: Any, **kwargs: Any) -> Any:
    axis = one_axis("apply_along_axis", axis, arr.shape)
    others = with_length(arr.shape, axis)
    rows = reshape(moveaxis(arr, axis, -1), (math.prod(others), arr.shape[axis]))
    results = stack([func1d(row, *args, **kwargs) for row in rows])
    own = results.ndim - 1
    results = reshape(results, others + results.shape[1:])
    return moveaxis(results, range(-own, 0), range(axis, axis + own))


@implements(np.tile)
def tile(A: Any, reps: Any) -> Any:
    reps = as_shape(concrete(reps, "tile"))
    A = with_rank(A, len(reps))
    pairs = list(zip((1,) * (A.ndim - len(reps)) + reps, A.shape, strict=True))
    spaced = expand_dims(A, tuple(range(0, 2 * A.ndim, 2)))
    copies = broadcast_to(spaced, [n for pair in pairs for n in pair])
    return reshape(copies, [count * length for count, length in pairs]).copy()


@implements(np.repeat)
def repeat(a: Any, repeats: Any, axis: int | None = None) -> Any:
    a, axis = axis_or_flat("repeat", a, axis)
    repeats, length = concrete(repeats, "repeat"), a.shape[axis]
    if np.ndim(repeats):
        return take(a, np.repeat(np.arange(length), repeats), axis)
    copies = broadcast_to(expand_dims(a, axis + 1), with_length(a.shape, axis, length, repeats))
    return reshape(copies, with_length(a.shape, axis, length * int(repeats))).copy()


@implements(np.roll)
def roll(a: Any, shift: Any, axis: Any = None) -> Any:
    a = array_of(a, "roll")
    if axis is None:
        return reshape(roll(reshape(a, a.size), shift, 0), a.shape)
    shifts, axes = broadcast_arrays(with_rank(shift, 1), axis)
    for step, one in zip(shifts, axes, strict=True):
        one = one_axis("roll", one, a.shape)
        length = max(a.shape[one], 1)
        if isinstance(step, Node):
            a = take(a, (np.arange(a.shape[one]) - step) % length, one)
        else:
            cut = -int(step) % length
            a = concatenate([slice_along(a, one, cut), slice_along(a, one, 0, cut)], one)
    return a


@implements(np.meshgrid)
def meshgrid(
    *xi: Any, copy: bool = True, sparse: bool = False, indexing: str = "xy"
) -> tuple[Any, ...]:
    if indexing not in ("xy", "ij"):
        raise RangeError(f"meshgrid needs indexing='xy' or 'ij', but got {indexing!r}.")
    axes = list(range(len(xi)))
    if indexing == "xy":
        axes[:2] = axes[1::-1]
    lines = [
        reshape(x, with_length((1,) * len(xi), axis, array_of(x).size))
        for x, axis in zip(xi, axes, strict=True)
    ]
    grids = lines if sparse else broadcast_arrays(*lines)
    return tuple(grid.copy() for grid in grids)


@implements(np.linspace)
def linspace(
    start: Any,
    stop: Any,
    num: int = 50,
    endpoint: bool = True,
    retstep: bool = False,
    dtype: Any = None,
    axis: int = 0,
) -> Any:
    start, stop, num = (
        as_operand(start, "linspace"),
        as_operand(stop, "linspace"),
        operator.index(num),
    )
    if num < 0:
        raise RangeError(f"linspace needs a number of samples of 0 or more, but got {num}.")
    span = array_of(stop * 1.0 - start)
    intervals = num - bool(endpoint)
    step = span / max(intervals, 1)
    counts = np.arange(num, dtype=span.dtype).reshape(num, *(1,) * span.ndim)
    points = counts * step + start
    if endpoint and num > 1:
        points = np.where(counts == intervals, stop, points)
    if dtype is not None and np.dtype(dtype).kind in "iu":
        points = np.floor(points)
    points = in_dtype(moveaxis(points, 0, axis), dtype)
    return (points, step if intervals > 0 else np.nan) if retstep else points


@implements(np.logspace)
def logspace(
    start: Any,
    stop: Any,
    num: int = 50,
    endpoint: bool = True,
    base: Any = 10.0,
    dtype: Any = None,
    axis: int = 0,
) -> Any:
    if np.ndim(base):
        start, stop, base = broadcast_arrays(start, stop, base)
    powers = base ** linspace(start, stop, num, endpoint)
    return in_dtype(moveaxis(powers, 0, axis), dtype)


@implements(np.geomspace)
def geomspace(
    start: Any, stop: Any, num: int = 50, endpoint: bool = True, dtype: Any = None, axis: int = 0
) -> Any:
    start, stop = (in_dtype(end, np.float64) for end in broadcast_arrays(start, stop))
    refuse_zero(start * np.sign(stop), "geomspace cannot start or stop at zero.")
    sign = np.sign(start)
    points = sign * logspace(np.log10(sign * start), np.log10(sign * stop), num, endpoint)
    counts = np.arange(num).reshape(num, *(1,) * start.ndim)
    points = np.where(counts == 0, start, np.where(counts == num - endpoint, stop, points))
    return in_dtype(moveaxis(points, 0, axis), dtype)


@implements(np.vander)
def vander(x: Any, N: int | None = None, increasing: bool = False) -> Any:
    if x.ndim != 1:
        raise ShapeError(f"vander needs a vector, but got shape {x.shape}.")
    powers = np.arange(len(x) if N is None else N)
    return expand_dims(x, 1) ** (powers if increasing else powers[::-1])
