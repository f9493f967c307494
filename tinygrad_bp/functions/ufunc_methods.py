"""`reduce`, `accumulate` and `outer` of NumPy's ufuncs."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from tinygrad_bp.engine import FUNCTIONS, Value
from tinygrad_bp.errors import ShapeError
from tinygrad_bp.functions import reductions, ufuncs
from tinygrad_bp.functions.dispatch import (
    array_of,
    composite,
    detached,
    float_array,
    implements,
    in_dtype,
    one_axis,
    with_numbers,
)
from tinygrad_bp.functions.reductions import as_rows, fold, masked, truth, with_initial
from tinygrad_bp.functions.sequences import cumprod, cumsum, scan
from tinygrad_bp.functions.shapes import concatenate, reshape, slice_along, stack

Function = Callable[..., Any]


def _outer(ufunc: np.ufunc, a: Any, b: Any) -> Any:
    a, b = array_of(a), array_of(b)
    return ufunc(reshape(a, a.shape + (1,) * b.ndim), b)


for _ufunc in ufuncs.BINARY:
    implements((_ufunc, "outer"))(partial(_outer, _ufunc))


def _register(ufunc: np.ufunc, reduce: Function, accumulate: Function) -> None:
    """`accumulate` gets an array and an axis counted from the front. Both default to axis 0."""
    name = ufunc.__name__
    named = composite(reduce, f"{name}.reduce")

    def reduce_first_axis(array: Any, axis: Any = 0, dtype: Any = None, **keywords: Any) -> Any:
        return in_dtype(named(in_dtype(array, dtype), axis, **keywords), dtype)

    @implements((ufunc, "accumulate"))
    def accumulate_first_axis(array: Any, axis: int = 0, dtype: Any = None) -> Any:
        array = in_dtype(array, dtype)
        return in_dtype(accumulate(array, one_axis(name, axis, array.shape)), dtype)

    FUNCTIONS[ufunc, "reduce"] = reduce_first_axis


def _register_pairwise(ufunc: np.ufunc, combine: Function, prepare: Function) -> None:
    def reduce(
        a: Any, axis: Any, *, keepdims: bool = False, initial: Any = None, where: Any = True
    ) -> Any:
        neutral = ufunc.identity
        rows, shape = as_rows(ufunc.__name__, masked(prepare(a), where, neutral), axis, keepdims)
        rows = with_initial(rows, neutral if initial is None else initial)
        return reshape(fold(combine, rows), shape)

    _register(ufunc, reduce, lambda a, axis: scan(combine, prepare(a), axis))


def _log_sum(ufunc: np.ufunc, x: Any, y: Any) -> Any:
    # Two impossible events have no gradient of their own, and must not spoil the others'.
    return np.where(x == -np.inf, y, ufunc(x, y))


def _running_extreme(ufunc: np.ufunc, a: Any, axis: int) -> Any:
    """Each running result is carried with how many elements tie for it, to share equally."""
    if not isinstance(a, Value):
        return scan(ufunc, a, axis)

    def combine(left: Any, right: Any) -> Any:
        x, y = left[..., 0], right[..., 0]
        best = ufunc(detached(x), detached(y))
        ties = [np.where((side[..., 0] == best) | (best != best), detached(side)[..., 1], 0)
                for side in (left, right)]  # fmt: skip
        count = ties[0] + ties[1]
        shares = [np.where(n > 0, z, 0) * (n / count) for z, n in zip((x, y), ties, strict=True)]
        return stack([with_numbers(shares[0] + shares[1], best), count], -1)

    with np.errstate(all="ignore"):
        return scan(combine, stack([a, np.ones(a.shape, a.dtype)], -1), axis)[..., 0]


def _register_inverse(
    ufunc: np.ufunc, invert: Function, total: Function, running: Function
) -> None:
    """The first element, less or divided by all the others."""

    def terms(a: Any, axis: int) -> Any:
        return concatenate([slice_along(a, axis, 0, 1), invert(slice_along(a, axis, 1))], axis)

    def reduce(a: Any, axis: Any, *, keepdims: bool = False, initial: Any = None) -> Any:
        rows, shape = as_rows(ufunc.__name__, a, axis, keepdims)
        rows = with_initial(rows if ufunc is np.subtract else float_array(rows), initial)
        if not rows.shape[-1] or (a.ndim > 1 and (axis is None or np.size(axis) > 1)):
            raise ShapeError(f"{ufunc.__name__}.reduce needs one axis, with at least one element.")
        return reshape(total(terms(rows, rows.ndim - 1), -1), shape)

    _register(ufunc, reduce, lambda a, axis: running(terms(a, axis), axis))


_register(np.add, reductions.sum_, cumsum)
_register(np.multiply, reductions.prod, cumprod)
_register_inverse(np.subtract, np.negative, reductions.sum_, cumsum)
_register_inverse(np.divide, lambda x: 1 / x, reductions.prod, cumprod)
_register(np.maximum, reductions.max_, partial(_running_extreme, np.maximum))
_register(np.minimum, reductions.min_, partial(_running_extreme, np.minimum))
_register(np.fmax, reductions.nanmax, partial(_running_extreme, np.fmax))
_register(np.fmin, reductions.nanmin, partial(_running_extreme, np.fmin))
_register_pairwise(np.hypot, np.hypot, float_array)
for _ufunc in (np.logaddexp, np.logaddexp2):
    _register_pairwise(_ufunc, partial(_log_sum, _ufunc), float_array)
for _ufunc in (np.logical_and, np.logical_or, np.logical_xor):
    _register_pairwise(_ufunc, _ufunc, truth)
