"""NumPy's functions that put elements in order: sorts, medians and quantiles."""

from collections.abc import Callable
from typing import Any

import numpy as np

from tinygrad_bp.engine import Value, apply, as_operand
from tinygrad_bp.errors import RangeError
from tinygrad_bp.functions.dispatch import (
    array_of,
    concrete,
    detached,
    float_array,
    implements,
    in_dtype,
    within,
)
from tinygrad_bp.functions.reductions import as_rows, masked, sum_, with_initial
from tinygrad_bp.functions.selection import take, take_along_axis
from tinygrad_bp.functions.shapes import axis_or_flat, moveaxis, ravel, reshape, with_rank
from tinygrad_bp.ops import constant

Function = Callable[..., Any]


@implements(np.argsort)
def argsort(a: Any, axis: int | None = -1, kind: Any = None, *, stable: Any = None) -> Any:
    a, axis = axis_or_flat("argsort", a, axis)
    return apply(constant.argsort, a, axis=axis, kind="stable")


@implements(np.sort)
def sort(a: Any, axis: int | None = -1, kind: Any = None, *, stable: Any = None) -> Any:
    return take_along_axis(a, argsort(a, axis), axis)


def _partition_by(function: Function) -> Function:
    def partition(a: Any, kth: Any, axis: int | None = -1, kind: Any = None) -> Any:
        a, axis = axis_or_flat("partition", a, axis)
        length = a.shape[axis]
        within(kth, -length, length - 1, "kth")
        return function(a, axis)  # A sorted array is partitioned at every place.

    return partition


implements(np.partition)(_partition_by(sort))
implements(np.argpartition)(_partition_by(argsort))


@implements(np.unique)
def unique(
    ar: Any,
    return_index: bool = False,
    return_inverse: bool = False,
    return_counts: bool = False,
    axis: int | None = None,
    *,
    equal_nan: bool = True,
) -> Any:
    numbers = concrete(ar, "unique")
    _, first, *rest = np.unique(  # type: ignore[call-overload]
        numbers, True, return_inverse, return_counts, axis, equal_nan=equal_nan
    )
    values, extras = take(ar, first, axis), [first] * return_index + rest
    return (values, *extras) if extras else values


def _continuous(alpha: float, beta: float) -> Function:
    return lambda n, q: n * q + (alpha + q * (1 - alpha - beta)) - 1


# Where the quantile q lies among n sorted elements, counted from 0 (Hyndman and Fan's methods).
_PLACES: dict[str, Function] = {
    "linear": lambda n, q: (n - 1) * q,
    "lower": lambda n, q: np.floor((n - 1) * q),
    "higher": lambda n, q: np.ceil((n - 1) * q),
    "nearest": lambda n, q: np.rint((n - 1) * q),
    "midpoint": lambda n, q: (np.floor((n - 1) * q) + np.ceil((n - 1) * q)) / 2,
    "inverted_cdf": lambda n, q: np.ceil(n * q - 1),
    "averaged_inverted_cdf": lambda n, q: (np.ceil(n * q - 1) + np.floor(n * q)) / 2,
    "closest_observation": lambda n, q: np.rint(n * q) - 1,
    "interpolated_inverted_cdf": _continuous(0, 1),
    "hazen": _continuous(0.5, 0.5),
    "weibull": _continuous(0, 0),
    "median_unbiased": _continuous(1 / 3, 1 / 3),
    "normal_unbiased": _continuous(3 / 8, 3 / 8),
}
_PICKS_ONE = ("lower", "higher", "nearest", "inverted_cdf", "closest_observation")


def _ranked(a: Any, axis: Any, keepdims: bool, skip_nan: bool) -> tuple[Function, Any, Any]:
    """A function from ranks to each row's elements, the rows' lengths, and the result's shape."""
    rows, shape = as_rows("quantile", a, axis, keepdims)
    if not rows.shape[-1]:
        rows = with_initial(float_array(rows), np.nan)
    order = argsort(rows)
    numbers = sum_(rows == rows, -1, keepdims=True)
    length = np.maximum(numbers, 1) if skip_nan else rows.shape[-1]

    def element(rank: Any) -> Any:
        rank = with_rank(rank, rows.ndim).astype(np.intp)
        if not skip_nan:  # NaN sorts last, and is the answer if there is one.
            rank = np.where(numbers < length, length - 1, rank)
        return take_along_axis(rows, take_along_axis(order, rank))

    return element, length, shape


def _median(skip_nan: bool) -> Function:
    def median(
        a: Any, axis: Any = None, *, overwrite_input: bool = False, keepdims: bool = False
    ) -> Any:
        element, length, shape = _ranked(float_array(a, "median"), axis, keepdims, skip_nan)
        low, high = element((length - 1) // 2), element(length // 2)
        return reshape(
            np.where(length % 2 == 1, low, (low + masked(high, length % 2 == 0, 0)) / 2), shape
        )

    return median


def _quantile(skip_nan: bool, whole: int) -> Function:
    def quantile(
        a: Any,
        q: Any,
        axis: Any = None,
        *,
        overwrite_input: bool = False,
        method: str = "linear",
        keepdims: bool = False,
    ) -> Any:
        if method not in _PLACES:
            raise RangeError(f"{method!r} is no quantile method. Use one of {', '.join(_PLACES)}.")
        a, q = array_of(a, "quantile"), as_operand(q, "quantile")
        dtype = np.result_type(a.dtype, getattr(q, "dtype", q), 1.0)
        q = float_array(within(q, 0, whole, "q")) / whole
        element, length, shape = _ranked(a, axis, keepdims, skip_nan)
        place, last = _PLACES[method](length, ravel(q)), length - 1
        below = place < 0
        place = np.where(below, 0, np.where(place > last, last, place))
        if method in _PICKS_ONE:
            result = element(place)
        else:
            rank = np.floor(place)
            if isinstance(q, Value):  # At the top, q's slope is that of the last interval.
                rank = np.minimum(rank, np.maximum(last - 1, 0))
            following = np.where(below, 0, np.minimum(rank + 1, last))
            low, high = float_array(element(rank)), float_array(element(following))
            part = in_dtype(place - rank, dtype)
            if not isinstance(q, Value):  # A neighbour with no weight is discarded.
                high = np.where(part == 0, detached(high), high)
            result = np.where(
                part < 0.5, low + (high - low) * part, high - (high - low) * (1 - part)
            )
        return reshape(moveaxis(result, -1, 0), q.shape + shape)

    return quantile


implements(np.median)(_median(skip_nan=False))
implements(np.nanmedian)(_median(skip_nan=True))
implements(np.quantile)(_quantile(skip_nan=False, whole=1))
implements(np.nanquantile)(_quantile(skip_nan=True, whole=1))
implements(np.percentile)(_quantile(skip_nan=False, whole=100))
implements(np.nanpercentile)(_quantile(skip_nan=True, whole=100))
