"""The solvers, inverses and determinants of numpy.linalg, for one matrix or a stack of them."""

import math
import operator
from typing import Any

import numpy as np

from tinygrad_bp.engine import NODES, apply, varies
from tinygrad_bp.errors import InputError, ShapeError
from tinygrad_bp.functions.dispatch import (
    detached,
    float_array,
    implements,
    many_axes,
    with_numbers,
)
from tinygrad_bp.functions.factorizations import SlogdetResult, matrices, svd, svdvals
from tinygrad_bp.functions.norms import matrix_norm, vector_norm
from tinygrad_bp.functions.products import matmul
from tinygrad_bp.functions.reductions import sum_
from tinygrad_bp.functions.shapes import moveaxis, ravel, reshape
from tinygrad_bp.ops import linalg
from tinygrad_bp.ops.factorizations import rounding

_UNSET: Any = object()


def _as_columns(name: str, a: Any, b: Any) -> Any:
    """The right side of a @ x = b as a matrix."""
    if not b.ndim or b.shape[-min(2, b.ndim)] != a.shape[-2]:
        raise ShapeError(
            f"{name} got shapes {a.shape} and {b.shape}: b needs as many rows as a. "
            "For a stack of vectors, pass b[..., None]."
        )
    return reshape(b, (b.size, 1)) if b.ndim == 1 else b


@implements(np.linalg.solve)
def solve(a: Any, b: Any) -> Any:
    a, b = matrices("solve", a, square=True), float_array(b, "solve")
    x = apply(linalg.solve, a, _as_columns("solve", a, b))
    return reshape(x, x.shape[:-1]) if b.ndim == 1 else x


@implements(np.linalg.inv)
def inv(a: Any) -> Any:
    return apply(linalg.inv, matrices("inv", a, square=True))


@implements(np.linalg.det)
def det(a: Any) -> Any:
    return apply(linalg.det, matrices("det", a, square=True))


@implements(np.linalg.slogdet)
def slogdet(a: Any) -> Any:
    both = apply(linalg.slogdet, matrices("slogdet", a, square=True))
    return SlogdetResult(np.sign(both[..., 0]), both[..., 1])


@implements(np.linalg.matrix_power)
def matrix_power(a: Any, n: int) -> Any:
    matrices("matrix_power", a, square=True)  # Integers stay as they are.
    if not hasattr(n, "__index__"):
        raise InputError(f"matrix_power needs an integer exponent, but got {type(n).__name__}.")
    n = operator.index(n)
    if n == 0:
        return np.broadcast_to(np.eye(a.shape[-1], dtype=a.dtype), a.shape).copy()
    result = a = inv(a) if n < 0 else a
    for bit in f"{abs(n):b}"[1:]:
        result = matmul(result, result)
        if bit == "1":
            result = matmul(result, a)
    return result


def _rank_cutoff(a: Any) -> Any:
    return max(a.shape[-2:]) * float(np.finfo(a.dtype).eps)


def _symmetric(name: str, a: Any) -> Any:
    """The matrix that NumPy reads from the lower triangle, given `hermitian=True`."""
    a = matrices(name, a, square=True)
    return np.where(np.tri(a.shape[-1], dtype=bool), a, a.mT)


@implements(np.linalg.pinv)
def pinv(a: Any, rcond: Any = None, hermitian: bool = False, *, rtol: Any = _UNSET) -> Any:
    """Where the rank is not full, the derivative is along changes that keep the rank."""
    a = _symmetric("pinv", a) if hermitian else matrices("pinv", a)
    if rtol is not _UNSET:
        if rcond is not None:
            raise InputError("pinv takes rcond or rtol, but not both.")
        rcond = _rank_cutoff(a) if rtol is None else rtol
    cutoff = float_array(1e-15 if rcond is None else rcond, "pinv")
    inverse = apply(linalg.pinv, a, cutoff)
    if rcond is None or (isinstance(rcond, int | float) and rcond <= _rank_cutoff(a)):
        return inverse
    # That op's rule takes what was cut off to be zero. Where it is not, go through the factors.
    u, s, vt = svd(a, full_matrices=False)
    dropped = s <= cutoff[..., None] * s[..., :1]
    truncated = matmul(vt.mT / np.where(dropped, np.inf, s)[..., None, :], u.mT)
    matters = np.any(dropped & (s > rounding(NODES, s)), axis=-1)
    return np.where(matters[..., None, None], truncated, inverse)


@implements(np.linalg.lstsq)
def lstsq(a: Any, b: Any, rcond: Any = None) -> Any:
    """Under `jit` and `vmap` a tall matrix always has residuals, as their shape must be fixed."""
    a, b = matrices("lstsq", a), float_array(b, "lstsq")
    if a.ndim != 2 or b.ndim > 2:
        raise ShapeError(f"lstsq takes one system, but got {a.shape} and {b.shape}. Use bp.vmap.")
    columns, (height, width) = _as_columns("lstsq", a, b), a.shape
    eps = float(np.finfo(np.float64).eps)
    # LAPACK reads a cutoff outside (0, 1) as the machine's precision.
    cutoff = eps * max(a.shape) if rcond is None else float(rcond) if 0 < rcond < 1 else eps / 2
    u, s, vt = svd(a, full_matrices=False)
    kept = s > cutoff * s[:1]
    # Applying the factors in turn leaves a small residual even where the inverse is inaccurate.
    scaled = matmul(detached(u).T, detached(columns)) / np.where(kept, detached(s), np.inf)[:, None]
    x = with_numbers(matmul(pinv(a, cutoff), columns), matmul(detached(vt).T, scaled))
    rank = sum_(kept).astype(np.int32)
    residuals = np.empty(0, x.dtype)
    if height > width and (varies(rank) or rank == width):
        residuals = sum_((columns - matmul(a, x)) ** 2, 0)
    return ravel(x) if b.ndim == 1 else x, residuals, rank, s


@implements(np.polyfit)
def polyfit(x: Any, y: Any, deg: int, rcond: Any = None, *, w: Any = None) -> Any:
    x, y = float_array(x, "polyfit"), float_array(y, "polyfit")
    w = np.ones(x.shape, x.dtype) if w is None else float_array(w, "polyfit")
    if deg < 0 or x.ndim != 1 or not x.size or not x.shape == w.shape == y.shape[:1]:
        raise ShapeError(
            f"polyfit needs a degree from 0 up, and one y and w for each x, but got degree {deg} "
            f"and shapes {x.shape}, {y.shape} and {w.shape}."
        )
    design = np.vander(x, int(deg) + 1) * w[:, None]
    scale = vector_norm(design, axis=0)
    rcond = _rank_cutoff(x) if rcond is None else rcond
    return (lstsq(design / scale, (y.T * w).T, rcond)[0].T / scale).T


@implements(np.linalg.matrix_rank)
def matrix_rank(A: Any, tol: Any = None, hermitian: bool = False, *, rtol: Any = None) -> Any:
    if tol is not None and rtol is not None:
        raise InputError("matrix_rank takes tol or rtol, but not both.")
    if A.ndim < 2:
        return np.any(A != 0).astype(int)
    a = _symmetric("matrix_rank", A) if hermitian else matrices("matrix_rank", A)
    s = svdvals(a)
    if tol is not None:
        return sum_(s > float_array(tol, "matrix_rank")[..., None], -1)
    rtol = float_array(_rank_cutoff(a) if rtol is None else rtol, "matrix_rank")
    return sum_(s > rtol[..., None] * s[..., :1], -1)


@implements(np.linalg.cond)
def cond(x: Any, p: Any = None) -> Any:
    with np.errstate(all="ignore"):
        if p in (None, 2, -2):
            s = svdvals(x)
            ratio = s[..., -1] / s[..., 0] if p == -2 else s[..., 0] / s[..., -1]
        else:
            x = matrices("cond", x, square=True)
            ratio = matrix_norm(x, ord=p) * matrix_norm(apply(linalg.inv, x, strict=False), ord=p)
    singular = np.isnan(ratio) & ~np.any(np.isnan(x), axis=(-2, -1))
    return with_numbers(ratio, np.where(singular, np.inf, detached(ratio))[()])


@implements(np.linalg.tensorsolve)
def tensorsolve(a: Any, b: Any, axes: Any = None) -> Any:
    a, b = float_array(a, "tensorsolve"), float_array(b, "tensorsolve")
    if axes is not None:
        a = moveaxis(a, many_axes("tensorsolve", axes, a.shape), range(-len(axes), 0))
    shape = a.shape[b.ndim :]
    return reshape(solve(reshape(a, (-1, math.prod(shape))), ravel(b)), shape)


@implements(np.linalg.tensorinv)
def tensorinv(a: Any, ind: int = 2) -> Any:
    if ind <= 0:
        raise ShapeError(f"tensorinv needs a positive ind, but got {ind}.")
    return reshape(inv(reshape(a, (math.prod(a.shape[:ind]), -1))), a.shape[ind:] + a.shape[:ind])
