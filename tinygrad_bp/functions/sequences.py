"""NumPy's running sums and products, and its differences."""

import operator
from collections.abc import Callable
from typing import Any

import numpy as np

from tinygrad_bp.engine import Value, apply
from tinygrad_bp.errors import RangeError, ShapeError
from tinygrad_bp.functions.dispatch import (
    array_of,
    detached,
    float_array,
    implements,
    in_dtype,
    many_axes,
    one_axis,
)
from tinygrad_bp.functions.padding import pad
from tinygrad_bp.functions.reductions import masked, multiplied
from tinygrad_bp.functions.shapes import (
    axis_or_flat,
    broadcast_to,
    concatenate,
    moveaxis,
    ravel,
    reshape,
    slice_along,
    stack,
    with_length,
)
from tinygrad_bp.ops import lookups, reductions

Function = Callable[..., Any]


def scan(combine: Function, a: Any, axis: int) -> Any:
    """The running results of an associative function: log n operations, and O(n) work."""
    levels = [moveaxis(a, axis, 0)]
    while len(levels[-1]) > 1:
        levels.append(combine(levels[-1][:-1:2], levels[-1][1::2]))
    running = levels.pop()
    for level in reversed(levels):
        # `running` holds the results at this level's odd places. Each even one is a step on.
        later, pairs = level[2::2], len(running)
        even = concatenate([level[:1], combine(running[: len(later)], later)])
        woven = reshape(stack([even[:pairs], running], 1), (2 * pairs, *level.shape[1:]))
        running = concatenate([woven, even[pairs:]]) if len(level) % 2 else woven
    return moveaxis(running, 0, axis)


@implements(np.cumsum)
def cumsum(a: Any, axis: int | None = None, dtype: Any = None) -> Any:
    a, axis = axis_or_flat("cumsum", in_dtype(a, dtype), axis)
    return in_dtype(apply(reductions.cumsum, a, axis=axis), dtype)


@implements(np.cumprod)
def cumprod(a: Any, axis: int | None = None, dtype: Any = None) -> Any:
    a, axis = axis_or_flat("cumprod", in_dtype(a, dtype), axis)
    products = apply(lookups.running_product, a, axis=axis)
    if not isinstance(a, Value):
        return in_dtype(products, dtype)
    return multiplied(lambda a: scan(np.multiply, a, axis), a, products, axis)


def _without_nan(function: Function, neutral: int) -> Function:
    return lambda a, axis=None, dtype=None: function(masked(a, a == a, neutral), axis, dtype)


def _from_neutral(function: Function, neutral: int) -> Function:
    def cumulative(
        x: Any, *, axis: int | None = None, dtype: Any = None, include_initial: bool = False
    ) -> Any:
        if axis is None and x.ndim > 1:
            raise ShapeError(f"A cumulative result needs axis= for shape {x.shape}.")
        result = function(x, axis, dtype)
        if not include_initial:
            return result
        return pad(result, {axis or 0: (1, 0)}, constant_values=neutral)

    return cumulative


implements(np.nancumsum)(_without_nan(cumsum, 0))
implements(np.nancumprod)(_without_nan(cumprod, 1))
implements(np.cumulative_sum)(_from_neutral(cumsum, 0))
implements(np.cumulative_prod)(_from_neutral(cumprod, 1))


@implements(np.diff)
def diff(a: Any, n: int = 1, axis: int = -1, prepend: Any = None, append: Any = None) -> Any:
    a = array_of(a, "diff")
    if operator.index(n) < 0:
        raise RangeError(f"diff needs an order of 0 or more, but got {n}.")
    axis = one_axis("diff", axis, a.shape)
    pieces = [array_of(piece, "diff") for piece in (prepend, a, append) if piece is not None]
    if n and len(pieces) > 1:
        edge = with_length(a.shape, axis, 1)
        a = concatenate([x if x.ndim else broadcast_to(x, edge) for x in pieces], axis)
    difference = operator.ne if a.dtype == bool else operator.sub
    for _ in range(n):
        a = difference(slice_along(a, axis, 1), slice_along(a, axis, None, -1))
    return a


@implements(np.ediff1d)
def ediff1d(ary: Any, to_end: Any = None, to_begin: Any = None) -> Any:
    steps = diff(ravel(ary))
    pieces = [piece for piece in (to_begin, steps, to_end) if piece is not None]
    return concatenate(pieces, None, dtype=steps.dtype)


@implements(np.unwrap)
def unwrap(p: Any, discont: Any = None, axis: int = -1, *, period: Any = 2 * np.pi) -> Any:
    steps, half = diff(detached(p), axis=axis), period / 2
    if p.dtype.kind != "f" and isinstance(period, int):
        half = period // 2
    wrapped = (steps + half) % period - half
    wrapped = np.where((wrapped == -half) & (steps > 0) & (2 * half == period), half, wrapped)
    jumps = np.where(abs(steps) < (period / 2 if discont is None else discont), 0, wrapped - steps)
    return p + pad(cumsum(jumps, axis), {axis: (min(p.shape[axis], 1), 0)})


@implements(np.gradient)
def gradient(f: Any, *varargs: Any, axis: Any = None, edge_order: int = 1) -> Any:
    f = float_array(f, "gradient")
    axes = many_axes("gradient", axis, f.shape)
    spacings = [float_array(spacing, "gradient") for spacing in varargs or [1.0]]
    if len(spacings) == 1 and not spacings[0].ndim:
        spacings *= len(axes)
    if len(spacings) != len(axes):
        raise ShapeError(f"gradient got {len(spacings)} spacings for {len(axes)} axes.")
    if edge_order not in (1, 2):
        raise RangeError(f"gradient needs edge_order=1 or 2, but got {edge_order}.")
    slopes = [
        moveaxis(in_dtype(_slopes(moveaxis(f, one, -1), spacing, edge_order), f.dtype), -1, one)
        for one, spacing in zip(axes, spacings, strict=True)
    ]
    return slopes[0] if len(slopes) == 1 else tuple(slopes)


def _slopes(f: Any, spacing: Any, edge_order: int) -> Any:
    """The slope, at each point of the last axis, of the parabola through it and its neighbours."""
    length = f.shape[-1]
    if length <= edge_order or spacing.shape not in ((), (length,)):
        raise ShapeError(
            f"gradient needs more than {edge_order} points, and one spacing or a coordinate for "
            f"each, but got {length} points and spacing of shape {spacing.shape}."
        )
    steps = diff(spacing) if spacing.ndim else broadcast_to(spacing, length - 1)
    chords = diff(f) / steps
    first, last = chords[..., :1], chords[..., -1:]
    if spacing.ndim or edge_order == 2:
        bends = diff(chords) / (steps[:-1] + steps[1:])
    if spacing.ndim:
        inner = chords[..., :-1] + bends * steps[:-1]
    else:
        inner = (f[..., 2:] - f[..., :-2]) / (2 * spacing)
    if edge_order == 2:
        first, last = first - bends[..., :1] * steps[0], last + bends[..., -1:] * steps[-1]
    return concatenate([first, inner, last], -1)
