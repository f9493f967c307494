"""NumPy's sums, products, means and extremes, and their versions that skip NaN."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from tinygrad_bp.engine import FUNCTIONS, Value, apply
from tinygrad_bp.errors import ShapeError
from tinygrad_bp.functions.dispatch import (
    array_of,
    composite,
    detached,
    float_array,
    implements,
    in_dtype,
    many_axes,
    one_axis,
    with_numbers,
)
from tinygrad_bp.functions.shapes import broadcast_to, concatenate, moveaxis, ravel, reshape
from tinygrad_bp.ops import Op, constant, lookups, reductions

Function = Callable[..., Any]


def reduce(op: Op, a: Any, axis: Any, keepdims: bool) -> Any:
    """Apply a reduction, given NumPy's `axis` and `keepdims`."""
    a = array_of(a, op.name)
    return apply(op, a, axis=reduced_axes(op.name, axis, a.shape), keepdims=bool(keepdims))


def reduced_axes(name: str, axis: Any, shape: tuple[int, ...]) -> tuple[int, ...]:
    """As `many_axes`, but a scalar may be reduced along axis 0 or -1, as in NumPy."""
    return () if not shape and axis in (0, -1) else many_axes(name, axis, shape)


def as_rows(name: str, a: Any, axis: Any, keepdims: bool) -> tuple[Any, tuple[int, ...]]:
    """`a` with the reduced axes merged into one last axis, and the shape of the reduction."""
    axes = sorted(reduced_axes(name, axis, a.shape))
    kept = [n for i, n in enumerate(a.shape) if i not in axes]
    result = [1 if i in axes else n for i, n in enumerate(a.shape)] if keepdims else kept
    merged = (*kept, math.prod([a.shape[i] for i in axes]))
    rows = moveaxis(a, axes, range(len(kept), a.ndim))
    return rows if rows.shape == merged else reshape(rows, merged), tuple(result)


def masked(a: Any, where: Any, fill: Any) -> Any:
    """`a`, with `fill` in place of the elements that a reduction's `where` leaves out."""
    if where is True:
        return a
    return np.where(broadcast_to(where, a.shape), a, in_dtype(fill, a.dtype))


def with_initial(rows: Any, initial: Any) -> Any:
    """Each row with `initial`, if there is one, put in front."""
    if initial is None:
        return rows
    return concatenate(
        [broadcast_to(in_dtype(initial, rows.dtype), (*rows.shape[:-1], 1)), rows], -1
    )


def fold(combine: Function, rows: Any) -> Any:
    """Combine the elements of each row in pairs, which takes log n operations."""
    while rows.shape[-1] > 2:
        pairs = combine(rows[..., :-1:2], rows[..., 1::2])
        rows = concatenate([pairs, rows[..., -1:]], -1) if rows.shape[-1] % 2 else pairs
    return combine(rows[..., 0], rows[..., 1]) if rows.shape[-1] == 2 else rows[..., 0]


@np.errstate(all="ignore")
def multiplied(in_pairs: Function, factors: Any, products: Any, axis: int) -> Any:
    """`products`, with the derivatives of multiplying in pairs, to which 0 is no special case.

    A pair may overflow where the products don't. So where they are ordinary numbers, each factor
    enters relative to its own size.
    """
    sizes = abs(products)
    ordinary = all_((sizes >= np.finfo(sizes.dtype).tiny) & (sizes < np.inf), axis, keepdims=True)
    relative = in_pairs(factors / np.where(ordinary, detached(factors), 1))
    return with_numbers(relative * np.where(ordinary, products, 1), products)


def count_of(a: Any, axis: Any, keepdims: bool, where: Any) -> Any:
    """How many elements enter each result: an integer, or an array of `a`'s type."""
    if where is True:
        return math.prod([a.shape[i] for i in reduced_axes("mean", axis, a.shape)])
    return sum_(broadcast_to(where, a.shape), axis, keepdims=keepdims).astype(a.dtype)


@implements(np.sum)
def sum_(
    a: Any,
    axis: Any = None,
    dtype: Any = None,
    *,
    keepdims: bool = False,
    initial: Any = None,
    where: Any = True,
) -> Any:
    if dtype is None and initial is None and where is True:
        return reduce(reductions.sum_, a, axis, keepdims)
    total = reduce(reductions.sum_, masked(in_dtype(a, dtype), where, 0), axis, keepdims)
    return in_dtype(total if initial is None else total + in_dtype(initial, total.dtype), dtype)


@implements(np.prod)
def prod(
    a: Any,
    axis: Any = None,
    dtype: Any = None,
    *,
    keepdims: bool = False,
    initial: Any = None,
    where: Any = True,
) -> Any:
    rows, shape = as_rows("prod", masked(in_dtype(a, dtype), where, 1), axis, keepdims)
    if initial is not None or not rows.shape[-1]:
        rows = with_initial(rows, 1 if initial is None else initial)
    product = reduce(lookups.product, rows, -1, True)
    if isinstance(rows, Value):
        product = multiplied(lambda rows: fold(np.multiply, rows)[..., None], rows, product, -1)
    return in_dtype(reshape(product, shape), dtype)


@implements(np.mean)
def mean(
    a: Any, axis: Any = None, dtype: Any = None, *, keepdims: bool = False, where: Any = True
) -> Any:
    a = float_array(a, "mean") if dtype is None else in_dtype(a, dtype)
    average = sum_(a, axis, keepdims=keepdims, where=where) / count_of(a, axis, keepdims, where)
    return average if dtype is None else in_dtype(average, dtype)


def _extreme(op: Op, a: Any, axis: Any, keepdims: bool, initial: Any, where: Any) -> Any:
    if initial is None:
        if where is not True:
            raise ShapeError(f"{op.name} with where= needs initial=, for rows that are left empty.")
        return reduce(op, a, axis, keepdims)
    a = array_of(a, op.name)
    # Left-out elements must not tie with `initial`, or they would take its share of the gradient.
    fill = initial if a.dtype.kind != "f" else -np.inf if op is reductions.max_ else np.inf
    rows, shape = as_rows(op.name, masked(a, where, fill), axis, keepdims)
    return reshape(reduce(op, with_initial(rows, initial), -1, False), shape)


@implements(np.max, np.amax)
def max_(
    a: Any, axis: Any = None, *, keepdims: bool = False, initial: Any = None, where: Any = True
) -> Any:
    return _extreme(reductions.max_, a, axis, keepdims, initial, where)


@implements(np.min, np.amin)
def min_(
    a: Any, axis: Any = None, *, keepdims: bool = False, initial: Any = None, where: Any = True
) -> Any:
    return _extreme(reductions.min_, a, axis, keepdims, initial, where)


@implements(np.ptp)
def ptp(a: Any, axis: Any = None, *, keepdims: bool = False) -> Any:
    return max_(a, axis, keepdims=keepdims) - min_(a, axis, keepdims=keepdims)


def implement_skipping_nan(key: Any, function: Function) -> None:
    """Register a reduction that takes `where` as one that leaves NaN out as well."""
    function = composite(function, key.__name__, like=key)

    def skipping(a: Any, *args: Any, where: Any = True, **keywords: Any) -> Any:
        a = array_of(a)
        return function(a, *args, where=np.logical_and(where, a == a), **keywords)

    FUNCTIONS[key] = skipping


implement_skipping_nan(np.nansum, sum_)
implement_skipping_nan(np.nanprod, prod)
implement_skipping_nan(np.nanmean, mean)


def _extreme_of_numbers(op: Op, losing: float) -> Function:
    def extreme(
        a: Any, axis: Any = None, *, keepdims: bool = False, initial: Any = None, where: Any = True
    ) -> Any:
        a = array_of(a)
        if a.dtype.kind != "f":
            return _extreme(op, a, axis, keepdims, initial, where)
        result = _extreme(op, masked(a, a == a, losing), axis, keepdims, initial, where)
        return masked(result, initial is not None or any_(a == a, axis, keepdims=keepdims), np.nan)

    return extreme


nanmax = implements(np.nanmax)(_extreme_of_numbers(reductions.max_, -np.inf))
nanmin = implements(np.nanmin)(_extreme_of_numbers(reductions.min_, np.inf))


def truth(a: Any) -> Any:
    """Whether each element is nonzero."""
    a = array_of(a)
    return a if a.dtype == bool else a != 0


@implements(np.any)
def any_(a: Any, axis: Any = None, *, keepdims: bool = False, where: Any = True) -> Any:
    return reduce(constant.any_, masked(truth(a), where, False), axis, keepdims)


@implements(np.all)
def all_(a: Any, axis: Any = None, *, keepdims: bool = False, where: Any = True) -> Any:
    return ~any_(~truth(a), axis, keepdims=keepdims, where=where)


@implements(np.count_nonzero)
def count_nonzero(a: Any, axis: Any = None, *, keepdims: bool = False) -> Any:
    return sum_(truth(a), axis, keepdims=keepdims)


def _position_of(op: Op) -> Function:
    def position(a: Any, axis: int | None = None, *, keepdims: bool = False) -> Any:
        if axis is not None and a.ndim:
            return apply(op, a, axis=one_axis(op.name, axis, a.shape), keepdims=bool(keepdims))
        found = apply(op, ravel(a), axis=0, keepdims=False)
        return found.reshape((1,) * a.ndim) if keepdims else found

    return position


argmax = implements(np.argmax)(_position_of(constant.argmax))
argmin = implements(np.argmin)(_position_of(constant.argmin))
implements(np.nanargmax)(_position_of(lookups.nanargmax))
implements(np.nanargmin)(_position_of(lookups.nanargmin))
