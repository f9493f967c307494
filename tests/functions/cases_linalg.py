"""Cases for products, numpy.linalg and the functions of sampled curves."""

import numpy as np
from case_table import Case

BOTH = [False, True]
MODES = {"mode": ["full", "same", "valid", "circular"]}
VECTOR_ORDERS = [None, 1, 2, 3, 0.5, -1, -2.5, np.inf, -np.inf, "fro"]
MATRIX_ORDERS = [None, "fro", "nuc", 1, -1, 2, -2, np.inf, -np.inf, 3]
SCHEMES = {
    "(m,n),(n,k)": ["ij,jk", "ij,jk->ki", "ab,cd", "ij,jk->", "ij,jk->ijk", "Bj,ja", "ij,ik"],
    "(m,m),(m)": ["ii,i->", "ii,j", "ii,i->i", "ij,j->ii", "ij,j->k", "i,j", "i.j,j", "ij"],
    "(m,n,k),(m,k,n)": ["bij,bjk->bik", "bij,bji->b", "...ij,...jk", "i...,i...", "abc,acd->db"],
    "(m,n,m),(1,n)": ["iji,ij->j", "i...i,k...->...k", "ijk,kj->ik", "...,...", "...,...->"],
}


def invertible(a):
    return a + 4 * np.eye(*a.shape[-2:])


def definite(a):
    """Only the lower or the upper triangle is read, so the two may differ."""
    return a + 8 * np.eye(a.shape[-1])


def factorized(code, signature, options=None, **traits):
    """LAPACK's answer to NaN and infinity depends on the routine, and some never return."""
    return Case(code, signature, options or {}, **{"edges": False, "rtol": 1e-10} | traits)


CASES = [
    # Products. Whether infinities give NaN in an einsum depends on the order of its sums.
    Case("x @ y, np.matmul(x, y), np.linalg.matmul(x, y)", "(m,n),(n,k)", batch=2),
    Case("x @ y, y @ x.mT, y @ y", "(k,m,n),(n)"),
    Case("np.dot(x, y), np.dot(y, z), np.dot(z, z), np.dot(w, x)", "(m,n),(n,k),(k),()"),
    Case("np.dot(x, y), x.dot(y[0])", "(k,m,n),(2,n,k)"),
    Case("np.inner(x, y), np.inner(y, z), np.inner(z[0], x)", "(k,m,2),(n,2),(2)"),
    Case("np.vdot(x, y)", "(m,n),(n,m)"),
    Case(
        "np.vecdot(x, y), np.linalg.vecdot(x[..., None], y[..., None], axis=-2)", "(n),(n)", batch=2
    ),
    Case(
        "np.tensordot(x, y, axes)",
        "(m,n,k),(n,k,m)",
        {"axes": [2, 0, 1, (0, -1), ([1, 0], [0, 2]), ([0, 0], [2, 2])]},
    ),
    Case("np.linalg.tensordot(x, y, axes=1)", "(m,n),(n,k)"),
    *(
        Case("np.einsum(scheme, x, y)", shapes, {"scheme": schemes}, edges=False)
        for shapes, schemes in SCHEMES.items()
    ),
    Case(
        "np.einsum(scheme, x)",
        "(m,n,m)",
        {"scheme": ["iji", "cba", "iji->ij", "...j->j...", "ijk->", "ijk", "iii"]},
    ),
    Case(
        "np.einsum('ij,jk,kl,l->i', x, y, z, w, optimize=order)",
        "(m,n),(n,k),(k,m),(m)",
        {"order": [True, False, "greedy"]},
        edges=False,
    ),
    Case("np.einsum('i, i, ,ij -> j', x, x, y, z)", "(m),(),(m,n)", edges=False),
    Case(
        "np.einsum(x, [..., 30], y, [30, 1]), np.einsum(x, [0, 1], y, [1, 2], [2, 0])",
        "(m,n),(n,k)",
    ),
    Case(
        "[*map(np.linalg.multi_dot, ([x, y, z], [w, x, y, z, w], [x, y, z, w], [w, x]))]",
        "(m,n),(n,k),(k,m),(m)",
        edges=False,
    ),
    Case("np.outer(x, y), np.kron(x, y)"),
    Case("np.einsum('ij->j', x, out=None, dtype=np.float64, order='C', casting='safe')", "(m,n)"),
    Case("np.linalg.outer(x, y)", "(m),(n)"),
    Case("np.kron(x, y), np.kron(y, x)", "(m,n,2),(k,m)"),
    Case("np.cross(x, y), np.linalg.cross(x, y)", "(3),(3)", batch=2, dtypes="fl"),
    Case(
        "np.cross(x, y, **axes)",
        "(3,3),(3,3)",
        {"axes": [{"axis": 0}, {"axisa": 0}, {"axisb": 0, "axisc": 0}, {"axis": 2}]},
        dtypes="fl",
    ),
    Case(
        "np.trace(x, offset, *axes), np.linalg.trace(x, offset=offset)",
        "(m,n,k)",
        {"offset": [0, 1, -2, 7], "axes": [(), (2, 0), (1, 1)]},
    ),
    # Solving
    factorized(
        "np.linalg.solve(x, y)", "(m,m),(m,n)", domain=[invertible, None], batch=2, dtypes="f"
    ),
    factorized("np.linalg.solve(x, y[0])", "(k,m,m),(1,m)", domain=[invertible, None], dtypes="f"),
    factorized("np.linalg.inv(x)", "(m,m)", domain=invertible, batch=2, dtypes="fl"),
    factorized("np.linalg.det(x)", "(m,m)", batch=2),
    factorized("np.linalg.slogdet(x)", "(m,m)", batch=2, dtypes="fl"),
    factorized(
        "np.linalg.matrix_power(x / 4, power)",
        "(m,m)",
        {"power": [2, 1, 5, 6, -3, 0.5]},
        domain=invertible,
        batch=1,
        dtypes="fl",
    ),
    factorized("np.linalg.matrix_power(x, 0)", "(m,m)", batch=1, constant=True),
    factorized("np.linalg.pinv(x), np.linalg.pinv(x.mT)", "(m,n)", batch=1, dtypes="fl"),
    factorized(
        "np.linalg.pinv(x, **cutoff)",
        "(2,m,m)",
        {
            "cutoff": [
                {"rcond": 0.5},
                {"rtol": None},
                {"rtol": np.array([0.01, 0.6])},
                {"hermitian": True},
                {"rcond": 0.1, "rtol": 0.1},
            ]
        },
        dtypes="f",
        empty=False,
    ),
    factorized(
        "np.linalg.lstsq(x, y, rcond)[::3], np.linalg.lstsq(x.T, x[0], rcond)[0]",
        "(m,n),(m,k)",
        {"rcond": [None, -1, 0.5]},
        dtypes="fl",
        empty=False,
    ),
    factorized(
        "np.linalg.lstsq(x, y), np.linalg.lstsq(x.T, x[0])", "(5,m),(5)", dtypes="fl", empty=False
    ),
    factorized(
        "np.linalg.matrix_rank(x, **keywords)",
        "(m,m)",
        {"keywords": [{}, {"tol": 1.0}, {"rtol": 0.5}, {"hermitian": True}]},
        batch=1,
        constant=True,
        empty=False,
    ),
    factorized(
        "np.linalg.cond(x, order)",
        "(m,m)",
        {"order": [None, -2, 1, "fro", np.inf]},
        domain=invertible,
        batch=1,
        dtypes="fl",
        empty=False,
    ),
    factorized(
        "np.linalg.tensorsolve(x.reshape(form[0]), y, form[1])",
        "(4,4),(4)",
        {"form": [((4, 2, 2), None), ((2, 2, 4), (0, 1))]},
        domain=[invertible, None],
        dtypes="fl",
    ),
    factorized(
        "np.linalg.tensorinv(x.reshape(2, 2, 4)), np.linalg.tensorinv(x.reshape(4, 2, 2), 1)",
        "(4,4)",
        domain=invertible,
        dtypes="fl",
    ),
    # Factorisations
    factorized(
        "np.linalg.cholesky(x, upper=upper)",
        "(m,m)",
        {"upper": BOTH},
        domain=definite,
        batch=2,
        dtypes="fl",
    ),
    factorized(
        "np.linalg.eigh(x, triangle), np.linalg.eigvalsh(x, triangle)",
        "(m,m)",
        {"triangle": ["L", "U", "X"]},
        batch=1,
    ),
    factorized(
        "np.linalg.svd(x, False), np.linalg.svd(x.mT, False)", "(m,n)", batch=1, dtypes="fl"
    ),
    factorized(
        "np.linalg.svd(x), np.linalg.svd(x.mT), np.linalg.svd(x[..., :3])",
        "(3,4)",
        batch=1,
        dtypes="fl",
    ),
    factorized(
        "np.linalg.svdvals(x), np.linalg.svd(x, compute_uv=False), np.linalg.svd(x).S",
        "(m,n)",
        batch=1,
    ),
    factorized(
        "np.linalg.svd(x, compute_uv=vectors, hermitian=True)",
        "(m,m)",
        {"vectors": BOTH},
        batch=1,
        dtypes="f",
    ),
    factorized(
        "np.linalg.qr(x, mode), np.linalg.qr(x.mT, mode)",
        "(m,n)",
        {"mode": ["reduced", "r", "thin"]},
        batch=1,
        dtypes="fl",
    ),
    factorized(
        "np.linalg.qr(x, 'complete'), np.linalg.qr(x.mT, 'complete')", "(4,3)", batch=1, dtypes="fl"
    ),
    # Norms
    Case("np.linalg.norm(x), np.linalg.norm(x, keepdims=True), np.linalg.vector_norm(x)"),
    Case(
        "np.linalg.norm(x, order, axis, keep)",
        "(m,n)",
        {"order": VECTOR_ORDERS, "axis": [0, -1], "keep": BOTH},
    ),
    Case("np.linalg.norm(x, 0, 1)", "(m,n)", constant=True),
    Case(
        "np.linalg.vector_norm(x, ord=order, axis=axis, keepdims=keep)",
        "(m,n,k)",
        {"order": [2, 1, 3, np.inf], "axis": [None, (2, 0), 1], "keep": BOTH},
    ),
    factorized(
        "np.linalg.norm(x, order, axis, keep)",
        "(m,n,k)",
        {"order": MATRIX_ORDERS, "axis": [(0, 1), (-1, 0), (1, 2)], "keep": BOTH},
    ),
    factorized(
        "np.linalg.matrix_norm(x, ord=order, keepdims=keep)",
        "(m,n)",
        {"order": MATRIX_ORDERS[1:], "keep": BOTH},
        batch=1,
    ),
    # Curves. NumPy's interp always gives float64.
    Case(
        "np.interp(x, np.sort(y), z, *ends)",
        "(m,k),(n),(n)",
        {"ends": [(), (-3.0, 5.0)]},
        empty=False,  # NumPy's versions differ on whether there may be no points at all.
        dtypes="l?",
        edges=False,
    ),
    Case("np.interp(x, [-1, 0, 0, 1, 1], [1, 2, 4, 3, 7], y, z)", "(m),(),()", dtypes="l?"),
    Case(
        "np.interp(x, y, z, period=period)",
        "(m),(n),(n)",
        {"period": [1.7, -3, 0]},
        dtypes="",
        edges=False,
        empty=False,
    ),
    Case("np.polyval(x, y), np.polyval(x, 0.5), np.polyval([1, 0, -2], y)", "(m),(n,k)"),
    factorized(
        "np.polyfit(x, y, degree), np.polyfit(x, y[:, 0], degree, w=z)",
        "(6),(6,k),(6)",
        {"degree": [2, 0, -1]},
        dtypes="",
        empty=False,
    ),
    Case(
        "np.trapezoid(x), np.trapezoid(x, dx=y, axis=axis), np.trapezoid(x, z, axis=axis)",
        "(m,n),(),(m,n)",
        {"axis": [-1, 0, 2]},
        dtypes="fl",
    ),
    Case("np.trapezoid(x, y, axis=0)", "(m,n),(m)", dtypes="fl"),
    Case(
        "np.convolve(x, y, mode), np.convolve(y, x, mode), np.convolve(x[0], y)", "(m),(n)", MODES
    ),
    Case("np.correlate(x, y, mode), np.correlate(y, x, mode)", "(m),(n)", MODES),
    Case("np.correlate(x, y, mode), np.correlate(y, x, mode=mode)", "(4),(7)", MODES),
]

if hasattr(np, "matvec"):  # From NumPy 2.2.
    CASES.append(Case("np.matvec(x, y), np.vecmat(z, x)", "(m,n),(n),(m)", batch=1))
