"""grad, vjp, jvp, jacobian, hessian, hvp, vmap and primitive, against formulas worked by hand."""

import copy
import gc
import itertools
import multiprocessing
import pickle
from collections import namedtuple
from concurrent.futures import ProcessPoolExecutor

import numpy as np
import pytest
import scipy.linalg
from numpy.testing import assert_allclose, assert_array_equal
from scipy import optimize, special

import tinygrad_bp as bp
from tinygrad_bp import Value, errors, grad, hessian, hvp, jacobian, jvp, no_grad, vjp, vmap

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")
X, ONES = np.array([-1.0, 0.0, 4.0]), np.ones(3)
MATRIX = np.array([[2.0, 1.0, 0.0], [0.0, 3.0, 1.0], [1.0, 0.0, 4.0]])
Point = namedtuple("Point", "x y")


def total(function):
    return lambda *args: np.sum(function(*args))


# Each turns an elementwise function of three numbers into its derivative.
WAYS = {
    "grad": lambda f: grad(total(f)),
    "vjp": lambda f: lambda x: vjp(f, x)[1](ONES)[0],
    "jvp": lambda f: lambda x: jvp(f, (x,), (ONES,))[1],
    "reverse jacobian": lambda f: lambda x: np.diagonal(jacobian(f)(x)),
    "forward jacobian": lambda f: lambda x: jacobian(lambda t: f(x + t))(0.0),
    "vmap of vjp": lambda f: lambda x: np.diagonal(vmap(vjp(f, x)[1])(np.eye(3))[0]),
    "grad of vmap": lambda f: lambda x: grad(total(vmap(f)))(np.stack([x, x]))[1],
}


def nested(function, ways):
    for way in ways:
        function = WAYS[way](function)
    return function


def wave(x):
    return np.sin(2 * x) + x**3


def wave_derivative(x, order):
    return 2**order * np.sin(2 * x + order * np.pi / 2) + np.polyval(
        np.polyder([1, 0, 0, 0], order), x
    )


def guarded_root(x):
    return np.where(x > 0, np.sqrt(x), 0)


PAIRS = list(itertools.product(WAYS, repeat=2))
TRIPLES = list(itertools.product(["grad", "jvp", "reverse jacobian"], repeat=3))
NESTS = [(way,) for way in WAYS] + PAIRS + TRIPLES


@pytest.mark.parametrize("ways", NESTS, ids=", ".join)
def test_nesting_in_every_order(ways):
    assert_allclose(nested(wave, ways)(X), wave_derivative(X, len(ways)), atol=1e-12)


@pytest.mark.parametrize("ways", NESTS, ids=", ".join)
def test_discarded_branches_at_every_order(ways):
    at_four = [1 / 4, -1 / 32, 3 / 256][len(ways) - 1]
    assert_allclose(nested(guarded_root, ways)(X), [0, 0, at_four])
    clipped = nested(lambda x: np.maximum(np.sqrt(abs(x)), 1.5), ways)
    assert_allclose(clipped(X), [0, 0, at_four])


@pytest.mark.parametrize("ways", PAIRS, ids=", ".join)
def test_nesting_under_jit_and_vmap_and_no_grad(ways):
    function = nested(lambda x: wave(x) + guarded_root(x), ways)
    points = np.stack([X, X[::-1]])
    expected = wave_derivative(points, 2) - (points == 4) / 32
    compiled = bp.jit(function, native=False)
    assert_allclose([compiled(x) for x in points], expected, atol=1e-12)
    assert_allclose(vmap(function)(points), expected, atol=1e-12)
    with no_grad():
        assert_allclose(function(X), expected[0], atol=1e-12)


@pytest.mark.parametrize("way", WAYS)
def test_each_transform_compiles_to_native_code(way):
    compiled = bp.jit(WAYS[way](lambda x: wave(x) + guarded_root(x)))
    for x in (X, X[::-1]):
        assert_allclose(compiled(x), wave_derivative(x, 1) + (x == 4) / 4)


@pytest.mark.parametrize("way", WAYS)
def test_a_zero_that_is_not_a_discard_gives_an_honest_nan(way):
    assert np.isnan(WAYS[way](lambda x: np.sqrt(x) ** 2)(abs(X))[1])


def test_one_infinite_derivative_spoils_no_other_row():
    x, block = np.array([0.0, 4.0]), [[np.inf, 0], [0, 0.25]]
    assert_array_equal(jacobian(np.sqrt)(x), block)
    assert_array_equal(jacobian(lambda x: np.tile(np.sqrt(x), 2))(x), 2 * block)


def test_inner_and_outer_variables_are_not_confused():
    assert grad(lambda x: x * grad(lambda y: x + y)(1.0))(1.0) == 1
    assert grad(lambda x: x * grad(lambda y: x * y)(x))(3.0) == 6
    assert jvp(lambda x: x * jvp(lambda y: x * y, (1.0,), (1.0,))[1], (3.0,), (1.0,))[1] == 6


def test_tangents_and_cotangents_can_be_differentiated():
    assert_allclose(grad(lambda v: jvp(np.sin, (1.0,), (v * v,))[1])(3.0), 6 * np.cos(1))
    assert_allclose(grad(lambda v: vjp(np.sin, 1.0)[1](v * v)[0])(3.0), 6 * np.cos(1))
    assert grad(lambda v: hvp(lambda x: x**3)(2.0, v * v))(3.0) == 72
    with no_grad():
        pullback = vjp(np.sin, X)[1]
    assert_allclose(grad(lambda v: np.sum(pullback(v)[0]))(ONES), np.cos(X))


def rosenbrock(x):
    return np.sum(100 * (x[1:] - x[:-1] ** 2) ** 2 + (1 - x[:-1]) ** 2)


def test_rosenbrocks_derivatives_are_scipys():
    result, gradient = bp.value_and_grad(rosenbrock)(X)
    assert (type(result), type(gradient)) == (float, np.ndarray)
    assert_allclose(result, optimize.rosen(X))
    assert_allclose(gradient, optimize.rosen_der(X))
    assert_allclose(hessian(rosenbrock)(X), optimize.rosen_hess(X))
    assert_allclose(hvp(rosenbrock)(X, X + 2), optimize.rosen_hess_prod(X, X + 2))


@pytest.mark.parametrize("method", ["trust-ncg", "trust-exact"])
def test_scipy_takes_the_transforms_with_extra_arguments(method):
    def shifted(x, shift):
        return rosenbrock(x - shift)

    curvature = {"hessp": hvp(shifted)} if method == "trust-ncg" else {"hess": hessian(shifted)}
    best = optimize.minimize(shifted, X, (2.0,), method, grad(shifted), tol=1e-10, **curvature)
    assert_allclose(best.x, 3)


@pytest.mark.parametrize(
    ("rows", "columns"),
    [((2, 3), (4,)), ((2,), (3, 2)), ((), (2,)), ((2,), ()), ((0,), (2,)), ((2,), (0,))],
)
def test_a_jacobian_has_the_results_axes_first(rows, columns):
    weights = np.random.default_rng(0).normal(size=rows + columns)
    calls = []

    def linear(x):
        calls.append(x)
        return np.tensordot(weights, x, len(columns))

    assert_allclose(jacobian(linear)(np.ones(columns)), weights, strict=True)
    assert len(calls) == 1


def test_a_jacobian_too_large_for_one_batch():
    x = np.linspace(0, 1, 2500)
    assert_allclose(jacobian(np.sin)(x), np.diag(np.cos(x)))


def test_argnums():
    def product(a, b, c, scale=1.0):
        return scale * a * b**2 * c

    assert grad(product, 1)(2.0, 3.0, 5.0, scale=2.0) == 120
    assert grad(product, np.int64(1))(2.0, 3.0, 5.0) == 60
    assert grad(product, (-1, 0))(2.0, 3.0, 5.0) == (18, 45)
    assert grad(product, (0,))(2, 3, 5) == (45,)
    assert hessian(product, (0, 1))(2.0, 3.0, 5.0) == ((0, 30), (30, 20))


@pytest.mark.parametrize("argnums", [2, -3, (0, 0), (1, -1), "b"])
def test_bad_argnums(argnums):
    with pytest.raises(errors.InputError, match="argnums"):
        grad(np.multiply, argnums)(1.0, 2.0)


def test_nested_parameters_keep_their_structure():
    def function(p):
        return np.sum(p["layers"][0] ** 2) * p["point"].x + p["layers"][1][0]

    p = {"layers": [X, (2.0,)], "point": Point(3.0, ONES)}
    gradient = grad(function)(p)
    np.testing.assert_equal(gradient, {"layers": [6 * X, (1.0,)], "point": (17.0, np.zeros(3))})
    assert type(gradient["point"]) is Point
    assert_array_equal(hessian(function)(p)["point"].x["layers"][0], 2 * X)
    assert_array_equal(hvp(function)(p, p)["layers"][0], 12 * X)
    assert jvp(function, (p,), (dict(reversed(p.items())),))[1] == 3 * 51 + 2


def test_nested_results():
    def function(x):
        return {"same": (x, x), "sum": np.sum(x**2), "fixed": 7.0}

    np.testing.assert_equal(
        jacobian(function)(X), {"same": (np.eye(3),) * 2, "sum": 2 * X, "fixed": np.zeros(3)}
    )
    pulled = vjp(function, X)[1]({"fixed": 1.0, "sum": 1.0, "same": (ONES, ONES)})
    assert_array_equal(pulled[0], 2 * X + 2)


def test_auxiliary_outputs_come_back_plain():
    def function(x):
        return x**3, {"double": 2 * x, "pair": np.array([x, x]), "note": "text", "none": None}

    results = [
        grad(function, has_aux=True)(2.0),
        jacobian(function, has_aux=True)(2.0),
        hessian(function, has_aux=True)(2.0),
        bp.value_and_grad(function, has_aux=True)(2.0)[0],
        vjp(function, 2.0, has_aux=True)[::2],
        jvp(function, (2.0,), (1.0,), has_aux=True)[1:],
    ]
    assert [first for first, _ in results] == [12, 12, 12, 8, 8, 12]
    for _, aux in results:
        np.testing.assert_equal(aux, {"double": 4, "pair": [2, 2], "note": "text", "none": None})
        assert (type(aux["double"]), aux["pair"].dtype) == (float, float)


def test_an_outer_transform_differentiates_aux():
    assert grad(lambda a: grad(lambda y: (y, y**3), has_aux=True)(a)[1])(3.0) == 27


@pytest.mark.parametrize("way", WAYS)
def test_a_closure_over_a_value_stays_in_its_graph(way):
    w = Value(3.0)
    derivative = WAYS[way](lambda x: w**2 * x**2)
    slopes = derivative(X)
    assert w.grad == 0
    np.sum(slopes).backward()
    assert w.grad == 4 * 3 * X.sum()
    with no_grad():
        assert_array_equal(derivative(X), 18 * X, strict=True)


def test_no_grad_and_detach_inside_make_constants():
    assert grad(lambda x: x * no_grad()(lambda: x * x)())(2.0) == 4
    assert_array_equal(vmap(grad(lambda x: x * x.detach()))(X), X)


def test_python_branches_and_masks_work_at_second_order():
    assert grad(grad(lambda x: x**3 if x > 0 else -x))(2.0) == 12
    assert_array_equal(hessian(lambda x: np.sum(x[x > 0] ** 3))(X), np.diag([0, 0, 24]))


def test_a_pullback_uses_the_numbers_as_they_were():
    x = X.copy()
    result, pullback = vjp(lambda a: np.exp(a) * x, x)
    x[:], result[:] = 9, 9
    for _ in range(2):
        (pulled,) = pullback(ONES)
        assert_allclose(pulled, np.exp(X) * X)
        pulled[:] = 9


def test_gradients_are_separate_writable_arrays():
    first, second = grad(total(np.add), (0, 1))(np.ones(5000), np.ones(5000))
    first += 1
    assert_array_equal(second, 1)


def test_float32_stays_float32():
    x = X.astype(np.float32)
    results = [
        grad(rosenbrock)(x),
        hessian(rosenbrock)(x),
        hvp(rosenbrock)(x, ONES),
        jvp(np.sin, (x,), (ONES,))[1],
        jacobian(lambda x: x[:, None] * ONES)(x),
        vmap(grad(np.sin))(x),
    ]
    assert {result.dtype for result in results} == {x.dtype}


@pytest.mark.parametrize(
    ("call", "error", "words"),
    [
        (lambda: grad(np.sin)(X), errors.GradientError, "bp.jacobian"),
        (lambda: grad(lambda x: (x, x))(1.0), errors.GradientError, "has_aux"),
        (lambda: grad(np.sin, has_aux=True)(1.0), errors.InputError, "result, aux"),
        (lambda: grad(lambda x: None)(1.0), errors.InputError, "returned None"),
        (lambda: grad(1.0), errors.InputError, "function"),
        (lambda: grad(np.sin)(1j), errors.InputError, "complex"),
        (lambda: jvp(np.sin, X, ONES), errors.InputError, "tuples"),
        (lambda: jvp(np.sin, (X,), (1.0,)), errors.ShapeError, r"tangent of shape \(3,\)"),
        (lambda: vjp(np.sin, X)[1](np.ones(2)), errors.ShapeError, r"cotangent of shape \(3,\)"),
        (lambda: vmap(np.add)(X, np.ones(2)), errors.ShapeError, "one length"),
        (lambda: vmap(np.add)(X, 2.0), errors.Error, "in_axes"),
        (lambda: vmap(lambda x: x if x > 0 else -x)(X), errors.TraceError, "np.where"),
        (lambda: vmap(lambda x: x[x > 0])(MATRIX), errors.TraceError, "shape"),
    ],
)
def test_errors_name_the_fix(call, error, words):
    with pytest.raises(error, match=words):
        call()


def test_vmap_axes():
    assert_array_equal(vmap(np.dot, (1, None))(MATRIX, X), X @ MATRIX)
    assert_array_equal(vmap(np.cumsum, np.int64(-1), out_axes=1)(MATRIX), np.cumsum(MATRIX, 0))
    assert_array_equal(vmap(lambda a: (a, a), out_axes=(0, 1))(MATRIX), [MATRIX, MATRIX.T])
    mixed = vmap(lambda p: p["a"] * p["b"], ({"a": 0, "b": None},))({"a": X, "b": 2.0})
    assert_array_equal(mixed, 2 * X)
    assert_array_equal(vmap(lambda a: vmap(lambda b: a - b)(X))(X), X[:, None] - X)
    assert_array_equal(vmap(lambda a, i: a[i])(MATRIX, np.arange(3)), np.diag(MATRIX))
    assert_array_equal(vmap(lambda a: 5.0)(X), 5 * ONES)
    assert vmap(np.sum)(np.zeros((0, 3))).shape == (0,)


def test_a_float32_argument_loses_nothing_in_float64_work():
    def small_difference(x):
        return (x.astype(np.float64) * (1 + 2.0**-30) - x) * 2.0**30

    assert_array_equal(jacobian(small_difference)(X.astype(np.float32)), np.eye(3))


def cube(x):
    return x**3


def cube_rule(g, out, x):
    return 3 * g * x**2


@pytest.mark.parametrize("elementwise", [False, True])
@pytest.mark.parametrize("ways", PAIRS, ids=", ".join)
def test_a_primitive_with_a_numpy_rule_nests(ways, elementwise):
    assert_allclose(nested(bp.primitive(cube, cube_rule, elementwise=elementwise), ways)(X), 6 * X)


@pytest.mark.parametrize("elementwise", [False, True])
@pytest.mark.parametrize("way", WAYS)
def test_a_primitive_with_a_scipy_rule_has_first_derivatives(way, elementwise):
    bessel = bp.primitive(special.j0, lambda g, out, x: -g * special.j1(x), elementwise=elementwise)
    derivative = WAYS[way](bessel)
    assert_allclose(derivative(X), -special.j1(X))
    assert_allclose(bp.jit(derivative)(X), -special.j1(X))
    with pytest.raises(errors.Error, match=r"j0|j1"):
        grad(total(derivative))(X)


def test_a_rule_is_never_given_a_batch_of_gradients():
    def leaky_rule(g, out, x):
        g[x < 0] *= 0.25
        return g

    leaky = bp.primitive(lambda x: np.maximum(x, x / 4), leaky_rule, elementwise=True)
    assert_array_equal(jacobian(leaky)(np.array([-1.0, 2.0])), [[0.25, 0], [0, 1]])


def test_a_rule_may_hand_its_upstream_gradient_to_scipy():
    solve = bp.primitive(
        lambda b: scipy.linalg.solve(MATRIX, b), lambda g, out, b: scipy.linalg.solve(MATRIX.T, g)
    )
    assert_allclose(jacobian(solve)(X), np.linalg.inv(MATRIX))
    assert_allclose(jvp(solve, (ONES,), (X,))[1], np.linalg.solve(MATRIX, X))


def test_the_collector_is_left_as_it_was():
    before = gc.get_threshold()
    assert bp.grad(bp.grad(lambda x: x**3))(1.0) == 6
    with pytest.raises(ZeroDivisionError):
        bp.grad(lambda x: 1 / 0)(1.0)
    assert gc.get_threshold() == before


def test_a_primitive_with_integers_and_keywords():
    pick = bp.primitive(
        lambda x, index, scale: scale * x[index],
        lambda g, out, x, index, scale: scale * np.bincount(index, g, len(x)),
        None,
    )
    assert_array_equal(grad(lambda x: np.sum(pick(x, np.array([0, 0, 2]), scale=2)))(X), [4, 0, 2])


def test_an_elementwise_primitive_is_unbroadcast_and_follows_discards():
    power = bp.primitive(
        np.power,
        lambda g, out, x, y: g * y * x ** (y - 1),
        lambda g, out, x, y: g * out * np.log(x),
        elementwise=True,
    )
    to_x, to_y = grad(lambda x, y: np.sum(np.where(x > 0, power(x, y), 0)), (0, 1))(X, 0.5)
    assert_allclose([*to_x, to_y], [0, 0, 0.25, 2 * np.log(4)])


@pytest.mark.parametrize("way", WAYS)
@pytest.mark.parametrize("wrong", [np.sum, lambda g: g[:, None], lambda g: g[:2]])
def test_a_rule_of_the_wrong_shape_is_named(way, wrong):
    shift = bp.primitive(np.add, lambda g, *_: g, lambda g, *_: wrong(g), name="shift")
    with pytest.raises(errors.ShapeError, match=r"shift for input 1 .* has shape \(3,\)"):
        WAYS[way](lambda x: shift(ONES, x))(X)


def test_a_missing_rule_is_an_error_and_not_a_zero():
    with pytest.raises(errors.GradientError, match="multiply for input 1"):
        grad(lambda x: bp.primitive(np.multiply, lambda g, out, x, y: g * y, None)(x, x))(1.0)


SENT = [
    (grad(rosenbrock), (X,), optimize.rosen_der(X)),
    (bp.value_and_grad(cube), (2.0,), (8, 12)),
    (jacobian(grad(rosenbrock)), (X,), optimize.rosen_hess(X)),
    (hessian(rosenbrock), (X,), optimize.rosen_hess(X)),
    (hvp(rosenbrock), (X, ONES), optimize.rosen_hess_prod(X, ONES)),
    (vmap(grad(bp.primitive(cube, cube_rule))), (X,), 3 * X**2),
    (vjp(cube, X)[1], (ONES,), [3 * X**2]),
]


@pytest.mark.parametrize("clone", [copy.deepcopy, lambda f: pickle.loads(pickle.dumps(f))])
def test_transformed_functions_pickle_and_copy(clone):
    for function, args, expected in SENT:
        assert_allclose(clone(function)(*args), expected)


def test_transformed_functions_run_in_a_process_pool():
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        for function, args, expected in SENT:
            assert_allclose(pool.submit(function, *args).result(timeout=120), expected)
