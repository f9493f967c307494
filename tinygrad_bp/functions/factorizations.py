"""The factorisations of numpy.linalg, for one matrix or a stack of them."""

from typing import Any, cast

import numpy as np

from tinygrad_bp.engine import NODES, apply
from tinygrad_bp.errors import RangeError, ShapeError, UnsupportedError
from tinygrad_bp.functions.dispatch import float_array, implements
from tinygrad_bp.functions.products import matmul
from tinygrad_bp.functions.shapes import concatenate
from tinygrad_bp.ops import factorizations, linalg

# NumPy doesn't export the named tuples that it returns.
EighResult, QRResult, SVDResult, SlogdetResult = (
    cast(Any, type(function(np.empty((0, 0)))))
    for function in (np.linalg.eigh, np.linalg.qr, np.linalg.svd, np.linalg.slogdet)
)


class _MatrixError(ShapeError, np.linalg.LinAlgError):
    pass


def matrices(name: str, a: Any, square: bool = False) -> Any:
    """`a` as floats, checked to be a matrix or a stack of them."""
    a = float_array(a, name)
    if a.ndim < 2 or (square and a.shape[-1] != a.shape[-2]):
        raise _MatrixError(f"{name} needs {'square ' * square}matrices, but got shape {a.shape}.")
    return a


@implements(np.linalg.cholesky)
def cholesky(a: Any, /, *, upper: bool = False) -> Any:
    a = matrices("cholesky", a, square=True)
    return apply(factorizations.cholesky, a.mT).mT if upper else apply(factorizations.cholesky, a)


def _packed_eigh(name: str, a: Any, triangle: str) -> Any:
    if triangle.upper() not in ("L", "U"):
        raise RangeError(f"{name} needs UPLO to be 'L' or 'U', but got {triangle!r}.")
    return apply(factorizations.eigh, matrices(name, a, square=True), lower=triangle.upper() == "L")


@implements(np.linalg.eigh)
def eigh(a: Any, UPLO: str = "L") -> Any:
    values, vectors = factorizations.unpack_eigh(NODES, _packed_eigh("eigh", a, UPLO))
    return EighResult(values[..., 0, :], vectors)


@implements(np.linalg.eigvalsh)
def eigvalsh(a: Any, UPLO: str = "L") -> Any:
    return _packed_eigh("eigvalsh", a, UPLO)[..., 0, :]


@implements(np.linalg.svdvals)
def svdvals(x: Any, /) -> Any:
    return apply(factorizations.svd, matrices("svdvals", x))[..., 0, :]


@implements(np.linalg.svd)
def svd(
    a: Any, full_matrices: bool = True, compute_uv: bool = True, hermitian: bool = False
) -> Any:
    a = matrices("svd", a, square=hermitian)
    if hermitian:
        factors = _svd_from_eigh(a)
        return factors if compute_uv else factors.S
    if not compute_uv:
        return svdvals(a)
    u, s, v = factorizations.unpack_svd(NODES, apply(factorizations.svd, a), a.shape[-2])
    if full_matrices:
        u, v = _completed(u, a, "svd"), _completed(v, a, "svd")
    return SVDResult(u, s[..., 0, :], v.mT)


def _svd_from_eigh(a: Any) -> Any:
    values, vectors = eigh(a)
    order = np.argsort(abs(values), axis=-1)[..., ::-1]
    values = np.take_along_axis(values, order, axis=-1)
    u = np.take_along_axis(vectors, order[..., None, :], axis=-1)
    signs = np.where(np.signbit(values), -1, 1).astype(a.dtype)
    return SVDResult(u, values * signs, (u * signs[..., None, :]).mT)


def _completed(basis: Any, a: Any, factorization: str) -> Any:
    """Orthonormal columns, with those that NumPy adds to make them a square matrix."""
    missing = basis.shape[-2] - basis.shape[-1]
    if not missing:
        return basis
    extra = apply(factorizations.extra_columns, a, factorization=factorization)
    # This changes no number, but makes the new columns follow the others as they turn.
    extra = extra - matmul(basis, matmul(basis.mT, extra))
    extra = extra / apply(linalg.norm, extra.mT, p=2)[..., None, :]
    # Several could also turn among themselves, in a way that nothing defines.
    return concatenate([basis, apply(linalg.undefined, extra, np.bool_(missing > 1))], -1)


@implements(np.linalg.qr)
def qr(a: Any, mode: str = "reduced") -> Any:
    if mode not in ("reduced", "complete", "r"):
        raise UnsupportedError(
            f"qr has no derivative rule for mode={mode!r}. Use 'reduced', 'complete' or 'r'."
        )
    a = matrices("qr", a)
    height, width = a.shape[-2:]
    packed = apply(factorizations.qr, a[..., :height] if width > height else a)
    q, r = packed[..., :height, :], packed[..., height:, :]
    if width > height:
        r = concatenate([r, matmul(q.mT, a[..., height:])], -1)
    elif mode == "complete":
        q = _completed(q, a, "qr")
        r = concatenate([r, np.zeros((*a.shape[:-2], height - width, width), a.dtype)], -2)
    return r if mode == "r" else QRResult(q, r)
