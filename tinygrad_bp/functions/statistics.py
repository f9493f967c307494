"""NumPy's measures of spread, weighted averages and covariances."""

from collections.abc import Callable
from typing import Any

import numpy as np

from tinygrad_bp.engine import Node, apply
from tinygrad_bp.errors import RangeError, ShapeError
from tinygrad_bp.functions import reductions
from tinygrad_bp.functions.dispatch import (
    array_of,
    concrete,
    detached,
    float_array,
    implements,
    in_common_dtype,
    in_dtype,
    many_axes,
    refuse_zero,
    with_numbers,
    within,
)
from tinygrad_bp.functions.reductions import count_of, implement_skipping_nan, masked, max_, sum_
from tinygrad_bp.functions.selection import diagonal
from tinygrad_bp.functions.shapes import (
    broadcast_to,
    concatenate,
    moveaxis,
    reshape,
    squeeze,
    with_rank,
)
from tinygrad_bp.ops import structure

Function = Callable[..., Any]


def _variance(deviations: Any, freedom: Any, axis: Any, keepdims: bool) -> Any:
    return sum_(deviations * deviations, axis, keepdims=keepdims) / freedom


def _scale(x: Any, axis: Any) -> Any:
    """A constant to divide by where squares would overflow or vanish, or None if none do."""
    if not x.size:
        return None
    largest, limit = max_(abs(detached(x)), axis, keepdims=True), np.finfo(x.dtype).max ** 0.25
    extreme = ((largest > limit) & (largest < np.inf)) | ((largest < 1 / limit) & (largest > 0))
    return np.where(extreme, largest, 1) if isinstance(extreme, Node) or extreme.any() else None


def _standard_deviation(deviations: Any, freedom: Any, axis: Any, keepdims: bool) -> Any:
    if (scale := _scale(deviations, axis)) is None:
        return _root(_variance(deviations, freedom, axis, keepdims))
    root = _root(_variance(deviations / scale, freedom, axis, keepdims))
    return root * reshape(scale, root.shape)


def _root(variance: Any) -> Any:
    """The square root, with gradient 0 at 0, as for a norm."""
    flat = variance == 0
    return np.where(flat, 0, np.sqrt(np.where(flat, 1, variance)))


def _spread(name: str, measure: Function, skip_nan: bool = False) -> Function:
    def spread(
        a: Any,
        axis: Any = None,
        dtype: Any = None,
        *,
        ddof: Any = 0,
        keepdims: bool = False,
        where: Any = True,
        mean: Any = None,
        correction: Any = None,
    ) -> Any:
        if correction is not None and ddof != 0:
            raise RangeError(f"{name} takes ddof or correction, which mean the same, but not both.")
        a = float_array(a, name) if dtype is None else in_dtype(a, dtype)
        if mean is None:
            mean = reductions.mean(a, axis, keepdims=True, where=where)
        deviations = masked(a - mean, where, 0)
        freedom = count_of(a, axis, keepdims, where) - (ddof if correction is None else correction)
        freedom = in_dtype(np.maximum(freedom, 0), deviations.dtype)
        if skip_nan:
            freedom = masked(freedom, freedom > 0, np.nan)
        return measure(deviations, freedom, axis, keepdims)

    return spread


implements(np.var)(_spread("var", _variance))
implements(np.std)(_spread("std", _standard_deviation))
implement_skipping_nan(np.nanvar, _spread("nanvar", _variance, skip_nan=True))
implement_skipping_nan(np.nanstd, _spread("nanstd", _standard_deviation, skip_nan=True))


@implements(np.average)
def average(
    a: Any, axis: Any = None, weights: Any = None, returned: bool = False, *, keepdims: bool = False
) -> Any:
    a = float_array(a, "average")
    if weights is None:
        result = reductions.mean(a, axis, keepdims=keepdims)
        total = result.dtype.type(count_of(a, axis, keepdims, True))
    else:
        a, weights = in_common_dtype(a, array_of(weights, "average"))
        if weights.shape != a.shape:
            axes = many_axes("average", axis, a.shape)
            if weights.shape != tuple(a.shape[i] for i in axes):
                raise ShapeError(
                    f"average needs weights of shape {a.shape}, or of the lengths of the axes in "
                    f"axis=, but got {weights.shape} with axis={axis}."
                )
            weights = moveaxis(with_rank(weights, a.ndim), range(-len(axes), 0), axes)
        total = sum_(weights, axis, keepdims=keepdims)
        refuse_zero(total, "average got weights that sum to zero.")
        result = sum_(a * weights, axis, keepdims=keepdims) / total
    return (result, broadcast_to(total, result.shape).copy()) if returned else result


def _variables(m: Any, y: Any, rowvar: bool, dtype: Any) -> Any:
    """One row for each variable."""
    tables = [in_dtype(table, dtype or np.float64) for table in (m, y) if table is not None]
    if any(table.ndim > 2 for table in tables):
        raise ShapeError(f"cov needs vectors or matrices, not {[x.shape for x in tables]}.")
    # NumPy reads a y of one row as one variable, whatever rowvar says.
    turned = [tables[0].ndim == 2, tables[-1].ndim == 2 and len(tables[-1]) != 1]
    return concatenate(
        [
            x.T if turn and not rowvar else with_rank(x, 2)
            for x, turn in zip(tables, turned, strict=False)
        ]
    )


def _observation_weights(weights: Any, name: str, rows: Any) -> Any:
    weights = in_dtype(weights, rows.dtype)
    if weights.shape != rows.shape[1:]:
        raise ShapeError(f"cov needs {name} of shape {rows.shape[1:]}, but got {weights.shape}.")
    return within(weights, 0, np.inf, name)


@implements(np.cov)
def cov(
    m: Any,
    y: Any = None,
    rowvar: bool = True,
    bias: bool = False,
    ddof: int | None = None,
    fweights: Any = None,
    aweights: Any = None,
    *,
    dtype: Any = None,
) -> Any:
    rows = _variables(m, y, rowvar, dtype)
    ddof = int(not bias) if ddof is None else ddof
    if fweights is None and aweights is None:
        weighted = centred = rows - reductions.mean(rows, 1, keepdims=True)
        freedom = max(rows.shape[1] - ddof, 0)
    else:
        counts = 1 if fweights is None else _observation_weights(fweights, "fweights", rows)
        trust = 1 if aweights is None else _observation_weights(aweights, "aweights", rows)
        weights = counts * trust
        centred = rows - average(rows, 1, weights, keepdims=True)
        weighted, total = centred * weights, sum_(weights)
        freedom = np.maximum(total - ddof * sum_(weights * trust) / total, 0)
    return squeeze(centred @ weighted.T / freedom)


@implements(np.corrcoef)
def corrcoef(x: Any, y: Any = None, rowvar: bool = True, *, dtype: Any = None) -> Any:
    rows = _variables(x, y, rowvar, dtype)
    scale = _scale(rows, 1)
    covariance = cov(rows if scale is None else rows / scale, dtype=dtype)
    if not covariance.ndim:
        return covariance / covariance
    spread = np.sqrt(diagonal(covariance))
    correlation = covariance / spread[:, None] / spread
    # The clip only removes rounding, so it is no kink.
    return with_numbers(correlation, np.clip(detached(correlation), -1, 1))


@implements(np.bincount)
def bincount(x: Any, weights: Any = None, minlength: int = 0) -> Any:
    bins = np.asarray(concrete(x, "bincount"))
    counts = np.bincount(bins, minlength=minlength)
    if weights is None:
        return counts
    weights = in_dtype(weights, np.float64)
    if weights.shape != bins.shape:
        raise ShapeError(f"bincount needs weights of shape {bins.shape}, not {weights.shape}.")
    return apply(structure.scatter, weights, bins.astype(np.intp), shape=counts.shape)
