"""The less common operations with no gradient: searches, tolerances and integer arithmetic."""

from typing import Any

import numpy as np

from tinygrad_bp.ops.elementwise import elementwise
from tinygrad_bp.ops.op import define


def _searchsorted(a: Any, v: Any, side: Any) -> Any:
    if a.ndim == 1:
        return np.searchsorted(a, v, side)
    found = np.empty(np.broadcast_shapes(a.shape[:-1], np.shape(v)), np.intp)
    v = np.broadcast_to(v, found.shape)
    for row in np.ndindex(a.shape[:-1]):
        key = (..., *(i if n > 1 else slice(None) for i, n in zip(row, a.shape, strict=False)))
        found[key] = np.searchsorted(a[row], v[key], side)
    return found


def _last_occurrence(positions: Any, length: int) -> Any:
    last = np.full((*positions.shape[:-1], length), -1)
    np.put_along_axis(last, positions, np.arange(positions.shape[-1]), -1)
    return last


searchsorted = define("searchsorted", "matrix", _searchsorted, core=(1, 0, 0))
# For each number below `length`, its last place among the positions, or -1.
last_occurrence = define("last_occurrence", "matrix", _last_occurrence, core=(1, 1))
nanargmax = define("nanargmax", "axis", np.nanargmax)
nanargmin = define("nanargmin", "axis", np.nanargmin)
isin = define("isin", "opaque", np.isin)
isclose = define("isclose", "elementwise", np.isclose)
round_ = define("round", "elementwise", np.round)
binary_exponent = define("binary_exponent", "elementwise", lambda x: np.frexp(x)[1])
# Products as NumPy rounds them. Their derivatives come from multiplying in pairs.
product = define("product", "axis", np.multiply.reduce)
running_product = define("running_product", "axis", np.cumprod)

for _ufunc in (np.spacing, np.left_shift, np.right_shift, np.gcd, np.lcm, np.bitwise_count):
    elementwise(_ufunc, None)
