"""Primitives that solve linear systems, and determinants, norms and convolution.

All work on the last axes and broadcast the others.
"""

from contextlib import suppress
from typing import Any

import numpy as np

from tinygrad_bp.ops.op import define

BLOCK = 64  # Rows that substitution solves for at a time.


def with_new_axis(m: Any, x: Any, position: int, count: int = 1) -> Any:
    """`x` with axes of length 1 put in, so that `position` of its own axes follow them."""
    split = x.ndim - position
    return m.reshape(x, shape=(*x.shape[:split], *(1,) * count, *x.shape[split:]))


def _solve(a: Any, b: Any, strict: bool = True) -> Any:
    """Solve a @ x = b. Unless `strict`, a singular matrix gives NaN and not an error."""
    if a.ndim == 2 < b.ndim:
        # One factorisation serves the whole batch.
        columns = np.moveaxis(b, -2, 0)
        flat = columns.reshape(len(columns), b.size // max(1, len(columns)))
        return np.moveaxis(_solve(a, flat, strict).reshape(columns.shape), 0, -2)
    try:
        steps = _substitution_steps(a)
        return _substitute(a, b, steps) if steps else np.linalg.solve(a, b)
    except np.linalg.LinAlgError:
        if strict:
            raise
    singular = (np.linalg.slogdet(a).sign == 0)[..., None, None]
    solved = np.linalg.solve(np.where(singular, np.eye(a.shape[-1], dtype=a.dtype), a), b)
    return np.where(singular, np.nan, solved)


def _substitution_steps(a: Any) -> list[tuple[slice, slice]]:
    """For a large triangular matrix, each block of rows and the rows solved before it."""
    n = a.shape[-1]
    if n <= BLOCK:
        return []
    blocks = [slice(start, start + BLOCK) for start in range(0, n, BLOCK)]
    if not any(a[..., rows, rows.stop :].any() for rows in blocks):
        return [(rows, slice(0, rows.start)) for rows in blocks]
    if not any(a[..., rows, : rows.start].any() for rows in blocks):
        return [(rows, slice(rows.stop, n)) for rows in reversed(blocks)]
    return []


def _substitute(a: Any, b: Any, steps: list[tuple[slice, slice]]) -> Any:
    """NumPy has no triangular solver, and would factorise a Cholesky factor all over again."""
    dtype = np.result_type(a, b, np.float32)
    a = np.asarray(a, np.float64)  # As np.linalg does.
    x = np.empty(np.broadcast_shapes(a.shape[:-2], b.shape[:-2]) + b.shape[-2:])
    for rows, known in steps:
        block, rest = a[..., rows, rows], b[..., rows, :] - a[..., rows, known] @ x[..., known, :]
        wide = b.shape[-1] > BLOCK
        x[..., rows, :] = np.linalg.inv(block) @ rest if wide else np.linalg.solve(block, rest)
    return x.astype(dtype, copy=False)


def _solve_transposed(m: Any, g: Any, out: Any, a: Any, b: Any, strict: bool = True) -> Any:
    return m.solve(m.transposed(a), g, strict=False)


def _solve_matrix_rule(m: Any, g: Any, out: Any, a: Any, b: Any, strict: bool = True) -> Any:
    return m.matmul(-_solve_transposed(m, g, out, a, b), m.transposed(out))


def _inv(a: Any, strict: bool = True) -> Any:
    if a.shape[-1] <= BLOCK:
        with suppress(np.linalg.LinAlgError):
            return np.linalg.inv(a)
    return _solve(a, np.eye(a.shape[-1], dtype=a.dtype), strict)


def _inv_rule(m: Any, g: Any, out: Any, a: Any, strict: bool = True) -> Any:
    return -m.matmul(m.matmul(m.transposed(out), g), m.transposed(out))


def _pinv_rule(m: Any, g: Any, out: Any, a: Any, cutoff: Any) -> Any:
    # Golub and Pereyra's formula for constant rank, with no product larger than it must be.
    if a.shape[-2] < a.shape[-1]:
        g, out, a = map(m.transposed, (g, out, a))
        return m.transposed(_pinv_rule(m, g, out, a, cutoff))
    g_t, out_t = m.transposed(g), m.transposed(out)
    inner = m.matmul(out, g_t)
    columns = m.matmul(g_t - m.matmul(a, inner), m.matmul(out, out_t))
    rows = inner - m.matmul(inner, m.matmul(out, a))
    return columns + m.matmul(out_t, rows - m.transposed(inner))


solve = define("solve", "matrix", _solve, _solve_matrix_rule, _solve_transposed, core=(2, 2, 2))
inv = define("inv", "matrix", _inv, _inv_rule, core=(2, 2))
pinv = define("pinv", "matrix", np.linalg.pinv, _pinv_rule, core=(2, 0, 2))


def _slogdet(a: Any) -> Any:
    return np.stack(np.linalg.slogdet(a), axis=-1)


def _slogdet_rule(m: Any, g: Any, out: Any, a: Any) -> Any:
    return m.slice(g, key=(..., slice(1, 2), None)) * m.transposed(m.inv(a, strict=False))


def _signed_svd(a: Any) -> tuple[Any, Any, Any, Any]:
    """The sign of det(U Vᵀ), U, the logarithms of the singular values, and Vᵀ."""
    finite = np.isfinite(a).all(axis=(-2, -1), keepdims=True)
    u, s, vt = np.linalg.svd(np.where(finite, a, 0).astype(np.float64))
    sign = np.sign(np.linalg.det(u @ vt))[..., None, None]
    return np.where(finite, sign, np.nan), u, np.log(s), vt


def _product_of_others(logs: Any) -> Any:
    """For each number, given by its logarithm, the product of the rest. Zeros are fine."""
    total = np.zeros_like(logs)
    total[..., 1:] += np.cumsum(logs[..., :-1], axis=-1)
    total[..., :-1] += np.cumsum(logs[..., :0:-1], axis=-1)[..., ::-1]
    return np.exp(total)


@np.errstate(all="ignore")
def _cofactor(a: Any) -> Any:
    # Accurate however ill-conditioned, as both factors come from the same LU factorisation.
    determinant, inverse = np.linalg.det(a), _inv(a, strict=False)
    out = determinant[..., None, None] * inverse.mT
    in_range = np.isfinite(determinant) & (abs(determinant) >= np.finfo(out.dtype).tiny)
    lost = ~(in_range & np.isfinite(inverse).all(axis=(-2, -1)))
    if lost.any():
        sign, u, logs, vt = _signed_svd(a[lost])
        out[lost] = sign * (u * _product_of_others(logs)[..., None, :]) @ vt
    return out


@np.errstate(all="ignore")
def _cofactor_change(a: Any, step: Any) -> Any:
    sign, u, logs, vt = _signed_svd(a)
    diagonal = np.eye(a.shape[-1], dtype=bool)
    minors = np.where(diagonal, 0, _product_of_others(np.where(diagonal, 0, logs[..., None, :])))
    turned = u.mT @ step @ vt.mT
    change = np.where(diagonal, minors @ turned.diagonal(0, -2, -1)[..., None], -minors * turned.mT)
    return (sign * u @ change @ vt).astype(np.result_type(a, step))


def _cofactor_change_rule(m: Any, g: Any, out: Any, a: Any, step: Any) -> Any:
    # A determinant is linear in each column, so its derivative replaces one column at a time.
    column = np.eye(a.shape[-1], dtype=bool)[:, None, :]
    a, step, g = (with_new_axis(m, x, 2) for x in (a, step, g))
    terms = m.where(column, 0, m.cofactor_change(m.where(column, g, a), m.where(column, 0, step)))
    return m.sum(terms, axis=(terms.ndim - 3,), keepdims=False)


# The sign and the logarithm, along a last axis.
slogdet = define("slogdet", "matrix", _slogdet, _slogdet_rule, core=(2, 1))
det = define(
    "det",
    "matrix",
    np.linalg.det,
    lambda m, g, out, a: with_new_axis(m, g, 0, count=2) * m.cofactor(a),
    core=(2, 0),
)
# The first and second derivatives of det. Unlike det(a) * inv(a), they exist for a singular matrix.
cofactor = define(
    "cofactor", "matrix", _cofactor, lambda m, g, out, a: m.cofactor_change(a, g), core=(2, 2)
)
cofactor_change = define(
    "cofactor_change",
    "matrix",
    _cofactor_change,
    _cofactor_change_rule,
    lambda m, g, out, a, step: m.cofactor_change(a, g),
    core=(2, 2, 2),
)


@np.errstate(all="ignore")
def _norm(x: Any, p: float) -> Any:
    total = np.vecdot(x, x) if p == 2 else np.sum(abs(x) ** p, axis=-1)
    limits = np.finfo(total.dtype)
    if not x.size or ((total > limits.tiny / limits.eps) & (total <= limits.max)).all():
        return total ** (1 / p)
    scale = abs(x).max(axis=-1) if p > 0 else abs(x).min(axis=-1)
    scale = np.where((scale > 0) & (scale < np.inf), scale, 1)
    return scale * np.sum(abs(x / scale[..., None]) ** p, axis=-1) ** (1 / p)


def _norm_rule(m: Any, g: Any, out: Any, x: Any, p: float) -> Any:
    g, out = with_new_axis(m, g, 0), with_new_axis(m, out, 0)
    zero = out == 0
    slope = m.corner(x, zero) / m.where(zero, np.inf, out)
    if p != 2:
        slope = m.sign(slope) * m.where(zero, 1, m.absolute(slope)) ** (p - 1)
    return m.corner(g * slope, zero)


def _unchanged(x: Any, mask: Any) -> Any:
    shape = np.broadcast_shapes(np.shape(x), np.shape(mask))
    return x if np.shape(x) == shape else np.broadcast_to(x, shape)


def _nan_if_moved(x: Any, mask: Any) -> Any:
    return np.where(mask & (x != 0), np.nan, x)


def _corner_rule(m: Any, g: Any, out: Any, x: Any, mask: Any) -> Any:
    return m.nan_if_moved(g, mask)


# The p-norm along the last axis, without overflow or underflow.
norm = define("norm", "matrix", _norm, _norm_rule, core=(1, 0))
# x, with no derivative where the mask is set. Only what is discarded there escapes the NaN.
undefined = define(
    "undefined",
    "elementwise",
    _unchanged,
    lambda m, g, out, x, mask: g * m.cast(m.where(mask, np.nan, 1.0), dtype=out.dtype),
)
# The same, but a change of zero escapes too. The distance from a point to itself then has a second
# derivative, while that of norm(x)**2 at 0 is NaN and not a false 0.
corner = define("corner", "elementwise", _unchanged, _corner_rule)
nan_if_moved = define("nan_if_moved", "elementwise", _nan_if_moved, _corner_rule)


def _convolve_vectors(a: Any, v: Any, start: int, length: int) -> Any:
    a, v = (a, v) if len(a) >= len(v) else (v, a)
    if length >= len(a):
        return np.convolve(a, v)[start : start + length]
    padded = np.pad(a, len(v) - 1)
    return np.convolve(padded[start : start + length + len(v) - 1], v, "valid")


def _convolve(a: Any, v: Any, start: int, length: int) -> Any:
    batch = np.broadcast_shapes(a.shape[:-1], v.shape[:-1])
    a, v = (np.broadcast_to(x, batch + x.shape[-1:]) for x in (a, v))
    out = np.empty((*batch, length), np.result_type(a, v))
    for index in np.ndindex(batch):
        out[index] = _convolve_vectors(a[index], v[index], start, length)
    return out


def _convolve_rule(m: Any, g: Any, out: Any, a: Any, v: Any, start: int, length: int) -> Any:
    backwards = m.slice(v, key=(..., slice(None, None, -1)))
    return m.convolve(g, backwards, start=v.shape[-1] - 1 - start, length=a.shape[-1])


# `length` elements of the full convolution, from `start`.
convolve = define(
    "convolve",
    "matrix",
    _convolve,
    _convolve_rule,
    lambda m, g, out, a, v, start, length: _convolve_rule(m, g, out, v, a, start, length),
    core=(1, 1, 1),
)
