"""NumPy's functions whose results have no gradient: tests, searches, rounding and `*_like`."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from tinygrad_bp.engine import apply, varies
from tinygrad_bp.engine.protocol import ArrayLike
from tinygrad_bp.errors import RangeError, ShapeError
from tinygrad_bp.functions.dispatch import array_of, concrete, implements, in_dtype, within
from tinygrad_bp.functions.reductions import all_
from tinygrad_bp.functions.selection import take
from tinygrad_bp.functions.shapes import as_shape, broadcast_to
from tinygrad_bp.ops import lookups

Function = Callable[..., Any]


def _stand_in(x: Any) -> Any:
    """Plain zeros of a node's shape and type."""
    return np.broadcast_to(x.dtype.type(0), x.shape) if isinstance(x, ArrayLike) else x


def _from_shape(function: Function) -> Function:
    return lambda *args, **keywords: function(*map(_stand_in, args), **keywords)


def _from_numbers(function: Function) -> Function:
    return lambda a: function(concrete(a, function.__name__))


for _function in (
    np.zeros_like, np.ones_like, np.empty_like, np.result_type, np.iscomplexobj, np.isrealobj,
    np.isreal, np.iscomplex, np.tril_indices_from, np.triu_indices_from, np.diag_indices_from,
):  # fmt: skip
    implements(_function)(_from_shape(_function))
for _finder in (np.nonzero, np.flatnonzero, np.argwhere):
    implements(_finder)(_from_numbers(_finder))

implements(np.imag)(lambda val: np.zeros(val.shape, val.dtype))
implements(np.isposinf)(lambda x: x == np.inf)
implements(np.isneginf)(lambda x: x == -np.inf)
implements(np.fix)(lambda x: np.trunc(x))


@implements(np.full_like)
def full_like(
    a: Any,
    fill_value: Any,
    dtype: Any = None,
    order: str = "K",
    subok: bool = True,
    shape: Any = None,
) -> Any:
    fill = in_dtype(fill_value, a.dtype if dtype is None else dtype)
    return broadcast_to(fill, a.shape if shape is None else shape).copy()


@implements(np.round, np.around)
def round_(a: Any, decimals: int = 0) -> Any:
    return apply(lookups.round_, a, decimals=decimals)


@implements(np.isclose)
def isclose(a: Any, b: Any, rtol: Any = 1e-5, atol: Any = 1e-8, equal_nan: bool = False) -> Any:
    return apply(lookups.isclose, a, b, rtol, atol, equal_nan=equal_nan)


@implements(np.allclose)
def allclose(a: Any, b: Any, rtol: Any = 1e-5, atol: Any = 1e-8, equal_nan: bool = False) -> Any:
    return all_(isclose(a, b, rtol, atol, equal_nan))


@implements(np.array_equal)
def array_equal(a1: Any, a2: Any, equal_nan: bool = False) -> Any:
    a1, a2 = array_of(a1, "array_equal"), array_of(a2, "array_equal")
    if a1.shape != a2.shape:
        return False
    return all_((a1 == a2) | ((a1 != a1) & (a2 != a2)) if equal_nan else a1 == a2)


@implements(np.isin)
def isin(
    element: Any, test_elements: Any, assume_unique: bool = False, invert: bool = False
) -> Any:
    return apply(lookups.isin, element, test_elements, invert=invert)


@implements(np.unravel_index)
def unravel_index(indices: Any, shape: Any) -> tuple[Any, ...]:
    shape = as_shape(shape)
    indices = within(indices, 0, math.prod(shape) - 1, "A flat index")
    return tuple(indices // math.prod(shape[i + 1 :]) % n for i, n in enumerate(shape))


@implements(np.searchsorted)
def searchsorted(a: Any, v: Any, side: str = "left", sorter: Any = None) -> Any:
    a = array_of(a, "searchsorted")
    if a.ndim != 1:
        raise ShapeError(f"searchsorted needs a sorted vector, but got shape {a.shape}.")
    if side not in ("left", "right"):
        raise RangeError(f"searchsorted needs side='left' or 'right', but got {side!r}.")
    a = a if sorter is None else take(a, sorter)
    return apply(lookups.searchsorted, a, array_of(v, "searchsorted"), side=side)


@implements(np.digitize)
def digitize(x: Any, bins: Any, right: bool = False) -> Any:
    bins, side = array_of(bins, "digitize"), "left" if right else "right"
    rising, falling = all_(bins[1:] >= bins[:-1]), all_(bins[1:] <= bins[:-1])
    if not varies(rising) and not (rising or falling):
        raise RangeError("digitize needs bins that only rise or only fall.")
    from_the_top = len(bins) - searchsorted(bins[::-1], x, side)
    return np.where(rising, searchsorted(bins, x, side), from_the_top)
