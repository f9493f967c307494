"""Matrix factorisations. An op has one result, so several factors are stacked as its rows.

Vectors that belong to a repeated value have no derivative. The rules here leave their share out,
and the `unpack` functions mark them `undefined`: using them gives NaN, and discarding them is free.
"""

from typing import Any

import numpy as np

from tinygrad_bp.ops.linalg import BLOCK, with_new_axis
from tinygrad_bp.ops.op import define


def rows(m: Any, packed: Any, start: int, stop: int | None) -> Any:
    """Some rows of each matrix."""
    return m.slice(packed, key=(..., slice(start, stop), slice(None)))


def rounding(m: Any, x: Any, axis: int = -1) -> Any:
    """How far rounding may have moved numbers that a factorisation gave along with these."""
    if not x.shape[axis]:
        return 0.0
    # NumPy factorises in float64 whatever the type, so only that error grows with the size.
    relative = 4 * float(np.finfo(x.dtype).eps + x.shape[axis] * np.finfo(np.float64).eps)
    return relative * m.max(m.absolute(x), axis=(x.ndim + axis,), keepdims=True)


def _gaps(m: Any, values: Any) -> tuple[Any, Any]:
    """For a row of values, the matrix of their differences, and where those are only rounding."""
    gaps = values - m.transposed(values)
    return gaps, m.absolute(gaps) <= rounding(m, values)


def _repeated(m: Any, tied: Any) -> Any:
    others = m.logical_and(tied, ~np.eye(tied.shape[-1], dtype=bool))
    return m.any(others, axis=(tied.ndim - 2,), keepdims=True)


def _divide_unless(m: Any, skipped: Any, x: Any, y: Any) -> Any:
    return x / m.where(skipped, np.inf, y)


def _diagonal_matrix(m: Any, row: Any) -> Any:
    return m.where(np.eye(row.shape[-1], dtype=bool), row, 0)


def _triangle(a: Any, lower: bool = True) -> Any:
    index = np.arange(a.shape[-1])
    return index[:, None] >= index if lower else index[:, None] <= index


def _halved_triangle(a: Any, lower: bool = True) -> Any:
    """Ones on one side of the diagonal, and halves on it."""
    weights = _triangle(a, lower).astype(a.dtype)
    weights.flat[:: len(weights) + 1] = 0.5
    return weights


def _cholesky_rule(m: Any, g: Any, out: Any, a: Any) -> Any:
    upper, weights = m.transposed(out), _halved_triangle(out)
    inner = m.matmul(upper, m.where(weights > 0, g, 0)) * weights
    if out.shape[-1] <= BLOCK:  # Calls to LAPACK then cost more than the arithmetic.
        inverse = m.inv(upper, strict=False)
        both = m.matmul(m.matmul(inverse, inner), m.transposed(inverse))
    else:
        both = m.solve(upper, m.transposed(m.solve(upper, inner, strict=False)), strict=False)
    return (both + m.transposed(both)) * weights


cholesky = define(
    "cholesky",
    "matrix",
    np.linalg.cholesky,
    _cholesky_rule,
    keeps=(lambda m, out, a: _triangle(a),),
    core=(2, 2),
)


def _eigh(a: Any, lower: bool) -> Any:
    values, vectors = np.linalg.eigh(a, "L" if lower else "U")
    return np.concatenate([values[..., None, :], vectors], axis=-2)


def unpack_eigh(m: Any, packed: Any) -> tuple[Any, Any]:
    """The eigenvalues as a row, and the eigenvectors."""
    values = rows(m, packed, 0, 1)
    return values, m.undefined(rows(m, packed, 1, None), _repeated(m, _gaps(m, values)[1]))


def _eigh_rule(m: Any, g: Any, out: Any, a: Any, lower: bool) -> Any:
    values, vectors = unpack_eigh(m, out)
    gaps, tied = _gaps(m, values)
    turn = m.matmul(m.transposed(vectors), rows(m, g, 1, None))
    inner = _diagonal_matrix(m, rows(m, g, 0, 1)) + _divide_unless(m, tied, turn, gaps)
    both = m.matmul(m.matmul(vectors, inner), m.transposed(vectors))
    return (both + m.transposed(both)) * _halved_triangle(both, lower)


eigh = define(
    "eigh",
    "matrix",
    _eigh,
    _eigh_rule,
    keeps=(lambda m, out, a, lower: _triangle(a, lower),),
    core=(2, 2),
)


def _svd(a: Any) -> Any:
    u, s, vt = np.linalg.svd(a, full_matrices=False)
    return np.concatenate([s[..., None, :], u, vt.mT], axis=-2)


def _svd_parts(m: Any, packed: Any, height: int) -> tuple[Any, Any, Any]:
    return rows(m, packed, 1, height + 1), rows(m, packed, 0, 1), rows(m, packed, height + 1, None)


def unpack_svd(m: Any, packed: Any, height: int) -> tuple[Any, Any, Any]:
    """U, the singular values as a row, and V, for a matrix with this many rows."""
    u, s, v = _svd_parts(m, packed, height)
    repeated = _repeated(m, _gaps(m, s)[1])
    # On the longer side, a zero is tied with the directions that the matrix doesn't reach.
    loose = m.logical_or(repeated, s <= rounding(m, s))
    u, v = (m.undefined(x, loose if x.shape[-2] > x.shape[-1] else repeated) for x in (u, v))
    return u, s, v


def _svd_rule(m: Any, g: Any, out: Any, a: Any) -> Any:
    height, width = a.shape[-2:]
    u, s, v = unpack_svd(m, out, height)
    g_u, g_s, g_v = _svd_parts(m, g, height)
    left, right = m.matmul(m.transposed(u), g_u), m.matmul(m.transposed(v), g_v)
    gaps, tied = _gaps(m, s)
    # Split over sums and differences, as squares of singular values would overflow.
    together, apart = left + right, left - right
    together = _divide_unless(m, tied, together - m.transposed(together), gaps)
    apart = _divide_unless(m, tied, apart - m.transposed(apart), s + m.transposed(s))
    before_v = m.matmul(u, _diagonal_matrix(m, g_s) + (together + apart) / 2)
    zero = s <= rounding(m, s)
    if height > width:
        before_v = before_v + _divide_unless(m, zero, g_u - m.matmul(u, left), s)
    pulled = m.matmul(before_v, m.transposed(v))
    if height < width:
        outside = _divide_unless(m, zero, g_v - m.matmul(v, right), s)
        pulled = pulled + m.matmul(u, m.transposed(outside))
    return pulled


svd = define("svd", "matrix", _svd, _svd_rule, core=(2, 2))


def _qr(a: Any) -> Any:
    return np.concatenate(np.linalg.qr(a), axis=-2)


def _qr_rule(m: Any, g: Any, out: Any, a: Any) -> Any:
    height = a.shape[-2]
    q, r, g_q = rows(m, out, 0, height), rows(m, out, height, None), rows(m, g, 0, height)
    lower = _triangle(r)
    g_r = m.where(lower, m.transposed(rows(m, g, height, None)), 0)
    inner = m.matmul(r, g_r) - m.matmul(m.transposed(g_q), q)
    total = g_q + m.matmul(q, m.where(lower, inner, m.transposed(inner)))
    # A column that depends on earlier ones leaves only rounding on the diagonal, and no derivative.
    dependent = m.logical_and(np.eye(r.shape[-1], dtype=bool), m.absolute(r) <= rounding(m, r, -2))
    dependent = m.any(dependent, axis=(r.ndim - 2, r.ndim - 1), keepdims=False)
    r = r * m.cast(m.where(with_new_axis(m, dependent, 0, count=2), np.nan, 1.0), dtype=r.dtype)
    return m.transposed(m.solve(r, m.transposed(total), strict=False))


# For a matrix with at least as many rows as columns.
qr = define("qr", "matrix", _qr, _qr_rule, core=(2, 2))


def _extra_columns(a: Any, factorization: str) -> Any:
    height, width = a.shape[-2:]
    if factorization == "qr":
        return np.linalg.qr(a, "complete").Q[..., width:]
    u, _, vt = np.linalg.svd(a)
    return u[..., width:] if height > width else vt.mT[..., height:]


# The columns with which NumPy completes the basis on a matrix's longer side, as a constant.
extra_columns = define("extra_columns", "matrix", _extra_columns, core=(2, 2))
