"""Linear algebra where textbook rules fail, and at the sizes that take other paths."""

import itertools
import math
import tracemalloc

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy import linalg
from numpy.testing import assert_allclose, assert_array_equal

import tinygrad_bp as bp
from tinygrad_bp import Value, errors
from tinygrad_bp.testing import check_at
from tinygrad_bp.testing.strategies import seeds

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")


def normal(*shape):
    return np.random.default_rng(shape).normal(size=shape)


def rotated(values):
    """A symmetric matrix whose eigenvalues are these, but for rounding."""
    basis = linalg.qr(normal(len(values), len(values))).Q
    return basis * values @ basis.T


def symmetrized(function):
    return lambda a: function((a + a.T) / 2)


def leibniz(a):
    """The determinant from products and sums alone."""
    n = len(a)
    return sum(
        (-1) ** sum(i > j for i, j in itertools.combinations(order, 2))
        * math.prod(a[i, order[i]] for i in range(n))
        for order in itertools.permutations(range(n))
    )


@pytest.mark.parametrize(("n", "rank"), [(n, r) for n in (1, 2, 3, 4) for r in range(n + 1)])
def test_det_is_right_at_every_rank_and_order(n, rank):
    a = np.rint(3 * normal(n, rank)) @ np.rint(3 * normal(rank, n))
    ours, expected = bp.grad(linalg.det), bp.grad(leibniz)
    for order in range(4):
        assert_allclose(ours(a), expected(a), rtol=1e-9, atol=1e-9)
        step = normal(order + 1, n, n)[0]
        ours, expected = (
            lambda a, f=f, step=step: bp.jvp(f, (a,), (step,))[1] for f in (ours, expected)
        )


def test_det_in_a_stack_with_singular_underflowing_and_nan_matrices():
    diagonals = [[2, 3, 4], [2, 0, 4], [1e-120] * 3, [1e120] * 3, [1, np.nan, 1]]
    stack = np.array([np.diag(d) for d in diagonals])
    gradient = bp.grad(lambda a: np.sum(linalg.det(a)))(stack)
    expected = [[12, 8, 6], [0, 8, 0], [1e-240] * 3, [1e240] * 3]
    assert_allclose(gradient[:4].diagonal(0, 1, 2), expected, rtol=1e-12)
    assert np.isnan(gradient[4]).all()


def test_one_overflowing_cofactor_spoils_no_other():
    gradient = bp.grad(linalg.det)(np.diag([1e200, 1e200, 1e-200]))
    assert_allclose(gradient, np.diag([1, 1, np.inf]))


def test_a_singular_slogdet_is_nan_unless_it_is_discarded():
    stack = np.array([2 * np.eye(2), np.ones((2, 2))])
    assert np.isnan(bp.grad(lambda a: linalg.slogdet(a).logabsdet[1])(stack)[1]).all()
    gradient = bp.grad(lambda a: linalg.slogdet(a).logabsdet[0])(stack)
    assert_array_equal(gradient, [np.eye(2) / 2, np.zeros((2, 2))])


@pytest.mark.parametrize("function", [linalg.inv, linalg.cholesky, lambda a: linalg.solve(a, a)])
@pytest.mark.parametrize("a", [np.ones((2, 2)), np.tri(100, k=-1), np.ones((2, 3)), np.ones(2)])
def test_bad_matrices_raise_numpys_error(function, a):
    with pytest.raises(linalg.LinAlgError):
        function(Value(a))


@pytest.mark.parametrize("function", [linalg.cholesky, linalg.eigvalsh])
def test_the_unread_triangle_is_discarded(function):
    gradient = bp.grad(lambda a: np.sum(function(np.sqrt(a)) ** 2))
    assert_array_equal(
        gradient(np.array([[16.0, -1], [1, 9]])), gradient(np.array([[16.0, 1], [1, 9]]))
    )


@pytest.mark.parametrize("values", [[1, 1, 1], [1, 1, 3], [0, 0, 2], [-2, -2, 1, 1]])
def test_symmetric_functions_of_repeated_eigenvalues(values):
    a = rotated(values)
    for spectrum in (linalg.eigvalsh, lambda a: linalg.eigh(a).eigenvalues):
        cubes = symmetrized(lambda a, spectrum=spectrum: np.sum(spectrum(a) ** 3))
        assert_allclose(bp.grad(cubes)(a), 3 * a @ a, atol=1e-12)
        assert_allclose(bp.jvp(cubes, (a,), (a,))[1], 3 * np.trace(a @ a @ a))
        assert np.isnan(bp.hvp(cubes)(a, normal(*a.shape))).all()


@pytest.mark.parametrize("a", [np.eye(3), np.eye(5, 2), np.ones((2, 4)), np.zeros((3, 2))])
def test_symmetric_functions_of_repeated_and_zero_singular_values(a):
    for spectrum in (linalg.svdvals, lambda a: linalg.svd(a).S):
        gradient = bp.grad(lambda a, spectrum=spectrum: np.sum(spectrum(a) ** 2))(a)
        assert_allclose(gradient, 2 * a, atol=1e-12)


@pytest.mark.parametrize("compiled", [lambda f: f, bp.jit], ids=["eager", "jit"])
def test_a_vector_apart_from_repeated_ones_has_its_gradient(compiled):
    def leading(vectors):
        return vectors[0] * vectors[1]

    functions = [
        symmetrized(lambda a: leading(linalg.eigh(a).eigenvectors[:, -1])),
        lambda a: leading(linalg.svd(a).U[:, 0]) + leading(linalg.svd(a).Vh[0]),
    ]
    for function, a in itertools.product(functions, [rotated([1, 1, 3]), rotated([0, 0, 2])]):
        report = bp.check_gradient(function, a, gradient=compiled(bp.grad(function)))
        assert report.verdict == "pass"


def test_the_null_vector_of_a_tall_matrix_has_its_gradient():
    a = normal(5, 2) @ normal(2, 3)
    assert bp.check_gradient(lambda a: linalg.svd(a).Vh[-1] ** 2, a).verdict == "pass"


def matrix_logarithm(a):
    values, vectors = linalg.eigh(a)
    return vectors * np.log(values) @ vectors.T


@pytest.mark.parametrize(
    ("function", "a"),
    [
        (matrix_logarithm, np.eye(2)),  # The gradient that reaches the vectors is exactly 0.
        (matrix_logarithm, rotated([2, 2, 5])),
        (lambda a: linalg.svd(a).U @ linalg.svd(a).Vh, rotated([1, 1, 1])),
        (lambda a: linalg.svd(a, full_matrices=False).U, np.ones((3, 2))),
        (lambda a: linalg.svd(a).U, normal(4, 2)),
        (lambda a: linalg.qr(a, "complete").Q, normal(4, 2)),
        (lambda a: linalg.qr(a).Q, normal(4, 1) * [1, 3]),
        (lambda a: linalg.cond(a, 1), np.ones((2, 2))),
    ],
)
def test_no_derivative_gives_nan_in_both_modes(function, a):
    assert np.isnan(bp.grad(lambda a: np.sum(function(a)))(a)).any()
    assert np.isnan(bp.jvp(function, (a,), (normal(*a.shape),))[1]).any()


@pytest.mark.parametrize("shape", [(6, 2), (2, 6), (40, 3), (3, 40)])
def test_full_factors_are_numpys_and_their_first_columns_differentiate(shape):
    a, k = normal(*shape), min(shape)
    for factorize in (linalg.svd, lambda a: linalg.qr(a, "complete")):
        ours, theirs = factorize(Value(a)), factorize(a)
        assert type(ours) is type(theirs)
        for got, expected in zip(ours, theirs, strict=True):
            assert_allclose(got.data, expected, atol=1e-12)
        assert bp.check_gradient(lambda a, f=factorize: f(a)[0][:2, :k], a).verdict == "pass"


def test_pinv_and_lstsq_along_changes_that_keep_the_rank():
    def solutions(left, right, b):
        return linalg.pinv(left @ right, 1e-10), linalg.lstsq(left @ right, b)[0]

    assert check_at(solutions, normal(5, 2), normal(2, 4), normal(5), order=2, dtypes=()).ok
    _, residuals, rank, _ = linalg.lstsq(Value(normal(5, 2) @ normal(2, 4)), normal(5))
    assert (residuals.shape, rank) == ((0,), 2)


def test_an_ill_conditioned_lstsq_still_fits():
    x = np.linspace(0, 1, 50)
    design = np.vander(x, 16)
    coefficients = linalg.lstsq(design, Value(np.exp(x)))[0]
    assert_allclose(design @ coefficients.data, np.exp(x), rtol=1e-13)


@pytest.mark.parametrize("rcond", [None, 1e-6])
def test_pinv_is_not_troubled_by_repeated_singular_values(rcond):
    ours, expected = lambda a: linalg.pinv(a, rcond), lambda a: linalg.solve(a.T @ a, a.T)
    for _ in range(2):
        ours, expected = bp.jacobian(ours), bp.jacobian(expected)
        assert_allclose(ours(np.eye(3, 2)), expected(np.eye(3, 2)), atol=1e-12)


@pytest.mark.parametrize("scale", [1e-310, 1e-200, 1e200])
@pytest.mark.parametrize("p", [2, 3, 0.5, -2])
def test_norms_of_tiny_and_huge_vectors(scale, p):
    x = np.array([3.0, -4.0])
    size, gradient = bp.value_and_grad(lambda x: linalg.norm(x, p))(scale * x)
    assert_allclose(size / scale, linalg.norm(x, p))
    assert_allclose(gradient, np.sign(x) * (abs(x) / linalg.norm(x, p)) ** (p - 1))


def test_norm_in_float32_does_not_overflow():
    assert_allclose(bp.grad(linalg.norm)(np.float32([3e30, 4e30])), [0.6, 0.8], rtol=1e-6)


@pytest.mark.parametrize("scale", [1e-200, 1e200])
def test_singular_vectors_of_tiny_and_huge_matrices(scale):
    gradient, a = bp.grad(lambda a: np.sum(linalg.svd(a, False).U ** 4)), normal(4, 3)
    assert_allclose(gradient(scale * a) * scale, gradient(a))


@pytest.mark.parametrize(
    ("shape", "order"),
    [((3,), p) for p in (None, 1, 1.5, 3, 0.5, -1, np.inf)]
    + [((3, 2), p) for p in ("fro", "nuc", 1, 2, -2, np.inf)],
)
def test_every_norm_has_gradient_0_at_0(shape, order):
    assert_array_equal(bp.grad(linalg.norm)(np.zeros(shape), order), np.zeros(shape))


def test_the_curvature_of_a_squared_norm_at_0_is_not_a_false_0():
    gradient, origin = bp.grad(lambda x: linalg.norm(x) ** 2), np.zeros(2)
    assert np.isnan(bp.jacobian(gradient)(origin).diagonal()).all()
    assert np.isnan(bp.jvp(gradient, (origin,), (np.ones(2),))[1]).all()


def test_distances_from_points_to_themselves_do_no_harm():
    def energy(points):
        return np.sum(np.exp(-linalg.norm(points[:, None] - points, axis=-1)))

    assert check_at(energy, normal(3, 2), order=2).verdict == "pass"


def test_a_discarded_row_of_norms_is_left_out():
    x = np.array([[3.0, 4.0], [np.nan, 1.0]])
    assert_allclose(bp.grad(lambda x: linalg.norm(x, axis=1)[0])(x), [[0.6, 0.8], [0, 0]])


@pytest.mark.parametrize("n", [65, 150])
@pytest.mark.parametrize("part", [np.tril, np.triu, np.copy])
@pytest.mark.parametrize("dtype", [np.float64, np.float32])
def test_large_systems_are_solved_as_numpy_solves_them(n, part, dtype):
    a = (part(normal(2, n, n)) + n * np.eye(n)).astype(dtype)
    for left, shape in itertools.product([a, a[0]], [(n,), (n, 80), (2, n, 3)]):
        b = normal(*shape).astype(dtype)
        expected = linalg.solve(left, b)
        tolerance = 100 * np.finfo(dtype).eps * abs(expected).max()
        assert_allclose(linalg.solve(Value(left), b).data, expected, 0, tolerance, strict=True)


def test_a_large_cholesky_likelihood_has_the_textbook_gradient():
    a, y = rotated(np.linspace(1, 5, 150)), normal(150)

    @symmetrized
    def cost(a):
        lower = linalg.cholesky(a)
        return y @ linalg.solve(lower.T, linalg.solve(lower, y)) + 2 * np.log(np.diag(lower)).sum()

    inverse = linalg.inv(a)
    assert_allclose(bp.grad(cost)(a), inverse - np.outer(inverse @ y, inverse @ y), atol=1e-12)
    assert bp.check_gradient(lambda t: cost(a * np.exp(t * a)), 0.01, order=2).verdict == "pass"


@pytest.mark.parametrize("mode", ["full", "same", "valid"])
@pytest.mark.parametrize("lengths", [(1200, 4), (70, 201), (90, 90)])
@pytest.mark.parametrize("function", [np.convolve, np.correlate])
def test_long_convolutions(function, lengths, mode):
    a, v = normal(lengths[0]), normal(1, lengths[1])[0]
    result, tangent = bp.jvp(lambda a, v: function(a, v, mode), (a, v), (a**2, v**2))
    assert_allclose(result, function(a, v, mode), atol=1e-11)
    assert_allclose(tangent, function(a**2, v, mode) + function(a, v**2, mode), atol=1e-11)

    def along_a_line(t):
        return np.sum(np.sin(function(a * t[0], v + t[1], mode) / 10))

    assert bp.check_gradient(along_a_line, np.array([0.5, 0.1]), order=2).verdict == "pass"


def test_interp_discards_what_it_does_not_read():
    gradient = bp.grad(lambda x, fp: np.sum(np.interp(x, [0, 1, 2, 3], np.sqrt(fp))), (0, 1))
    to_x, to_fp = gradient(np.array([-np.inf, 0.5]), np.array([1.0, 4.0, 0.0, -1.0]))
    assert_allclose(to_x, [0, 1])
    assert_allclose(to_fp, [0.75, 0.125, 0, 0])


def test_interp_at_knots_beside_missing_values():
    knots, values = np.arange(5.0), np.array([1, np.nan, 3, -np.inf, 5])
    assert_array_equal(np.interp(Value(knots), knots, values).data, values)


def test_interp_keeps_float32():
    x = np.float32([0, 1])
    assert np.interp(Value(x / 2), x, x).dtype == np.float32


@pytest.mark.filterwarnings("ignore::DeprecationWarning")
@pytest.mark.parametrize("lengths", [(2, 2), (2, 3), (3, 2)])
def test_cross_in_the_plane(lengths):
    a, b = normal(4, lengths[0]), normal(lengths[1])
    expected = np.cross(*(np.append(x, np.zeros((*x.shape[:-1], 1)), -1)[..., :3] for x in (a, b)))
    assert_allclose(np.cross(Value(a), b).data, expected[:, 2] if lengths == (2, 2) else expected)


@given(st.lists(st.text("abcD", max_size=3), min_size=1, max_size=4), st.booleans(), seeds)
def test_random_einsums(parts, explicit, seed):
    rng = np.random.default_rng(seed)
    sizes = dict(zip("abcD", rng.integers(1, 4, 4), strict=True))
    arrays = [rng.normal(size=[sizes[letter] for letter in part]) for part in parts]
    output = "".join(c for c in rng.permutation(sorted(set("".join(parts)))) if rng.random() < 0.5)
    scheme = ",".join(parts) + f"->{output}" * explicit
    result, tangent = bp.jvp(lambda *xs: np.einsum(scheme, *xs), arrays, [x**2 for x in arrays])
    assert_allclose(result, np.einsum(scheme, *arrays), atol=1e-12)
    terms = [[x**2 if x is chosen else x for x in arrays] for chosen in arrays]
    assert_allclose(tangent, sum(np.einsum(scheme, *term) for term in terms), atol=1e-12)


def test_einsum_multiplies_in_a_cheap_order():
    tall, vector = normal(2000, 2), normal(2000)
    tracemalloc.start()
    bp.grad(lambda a: np.einsum("ij,kj,k,i->", a, a, vector, vector))(tall)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 2000 * 2000 * 8 / 10


@pytest.mark.parametrize(
    ("call", "error", "words"),
    [
        (lambda a: np.dot(a, a), errors.ShapeError, r"dot got shapes \(2, 3\) and \(2, 3\)"),
        (lambda a: np.einsum("ij,jk", a, a), errors.ShapeError, "einsum got shapes"),
        (lambda a: np.einsum("ij,jk", a), errors.ShapeError, "needs 2 operands"),
        (lambda a: linalg.solve(a[:, :2], a.T), errors.ShapeError, "as many rows"),
        (lambda a: linalg.det(a), errors.ShapeError, "square"),
        (lambda a: linalg.multi_dot([a, a.T, a.T]), errors.ShapeError, "matrices that fit"),
        (lambda a: linalg.qr(a, "raw"), errors.UnsupportedError, "mode='raw'"),
        (lambda a: linalg.eig(a @ a.T), errors.UnsupportedError, "numpy.linalg.eig"),
    ],
)
def test_errors_name_the_cause(call, error, words):
    with pytest.raises(error, match=words):
        call(Value(np.ones((2, 3))))
