import math

import numpy as np
import pytest

import tinygrad_bp as bp
from benchmarks import checkers
from benchmarks.checker_cases import HELD_OUT, SMOOTH_GROUPS, TUNING, cases
from tinygrad_bp import Value, nn
from tinygrad_bp.errors import InputError, RangeError, TraceError

X = np.array([0.3, -1.2, 2.0])


def verdict(*args, **keywords):
    return bp.check_gradient(*args, **keywords).verdict


@pytest.mark.parametrize("families", [TUNING, HELD_OUT], ids=["tuning", "held out"])
def test_quick_study(families):
    right, wrong = (checkers.tally(checkers.ours, chosen) for chosen in cases(families, 144, 1))
    assert checkers.count(right, "fail") == checkers.count(wrong, "pass") == 0
    for counts in (right, wrong):
        assert checkers.count(counts, "inconclusive", SMOOTH_GROUPS) <= 0.05 * 96


# Rounding inside these hides part of the slope from small steps, or large steps miss a ripple.
AWKWARD = {
    "log(1 + x)": (lambda x: np.log(1 + x), lambda x: 1 / (1 + x)),
    "log(1 + x²) + x²": (
        lambda x: np.log(1 + x * x) + x * x,
        lambda x: 2 * x / (1 + x * x) + 2 * x,
    ),
    "x − sin x": (lambda x: x - np.sin(x), lambda x: 2 * np.sin(x / 2) ** 2),
    "x + sin x": (lambda x: x + np.sin(x), lambda x: 1 + np.cos(x)),
    "sin 2πx": (lambda x: np.sin(2 * np.pi * x), lambda x: 2 * np.pi * np.cos(2 * np.pi * x)),
    "offset": (lambda x: (x + 1e6) - 1e6, lambda x: 1.0),
    "float32 inside": (lambda x: float(np.tanh(np.float32(x))), lambda x: 1 / np.cosh(x) ** 2),
}


@pytest.mark.parametrize("name", AWKWARD)
def test_never_the_wrong_verdict(name):
    f, df = AWKWARD[name]
    for x in 1.37 * 10.0 ** np.arange(-12, 12):
        assert verdict(f, x, gradient=df) != "fail", x
        if x < 100:
            assert verdict(f, x, gradient=lambda x: 1.001 * df(x)) != "pass", x


@pytest.mark.parametrize(
    ("f", "df", "x", "expected"),
    [
        (lambda x: 1e-7 * x**2, lambda x: 0.0, 1.0, "fail"),
        (lambda x: 1e12 + 1e-7 * x**2, lambda x: 0.0, 1e3, "fail"),
        (lambda x: np.log(1 + x), lambda x: 0.0, 1e-20, "fail"),
        (lambda x: x**2, lambda x: 2 * x, 1e12, "pass"),
        (np.sin, np.cos, 1e12, "pass"),
        (
            lambda x: np.sqrt(1 - x * x),
            lambda x: -x / np.sqrt(1 - x * x),
            0.9999998671442618,
            "pass",
        ),
        (np.exp, np.exp, 700.0, "pass"),
        (math.log, lambda x: 1 / x, 1e-300, "pass"),
        (math.sqrt, lambda x: math.inf, 0.0, "inconclusive"),
        (lambda x: math.sqrt(x) ** 4 + x, lambda x: 2 * x + 1, 0.0, "pass"),
        (lambda x: (x - 1) ** 2 + 5, lambda x: 2 * (x - 1), 1.0, "pass"),
        (lambda x: x**3, lambda x: 3 * x**2, 0.0, "pass"),
        (np.sin, np.cos, np.pi / 2, "pass"),
        (np.floor, lambda x: 0.0, 1.5, "pass"),
        (np.floor, lambda x: 1.0, 1.5, "fail"),
        (np.floor, lambda x: 0.0, 1.0, "inconclusive"),
        (lambda x: max(x, 0), lambda x: 1.0, -1e-9, "fail"),
        (lambda x: min(abs(x), 1), lambda x: 1.0, 0.0, "inconclusive"),
        (lambda x: math.sqrt(abs(x)), lambda x: 0.0, 0.0, "inconclusive"),
        (np.log, lambda x: np.nan, -1.0, "inconclusive"),
        (np.sin, lambda x: np.nan, 1.0, "fail"),
        (np.tanh, lambda x: 1 / np.cosh(x) ** 2, 30.0, "inconclusive"),
    ],
)
def test_known_verdicts(f, df, x, expected):
    assert verdict(f, x, gradient=df) == expected


@pytest.mark.parametrize("small", [0, 1e-17])
def test_steps_that_lapack_takes_for_rounding(small):
    report = bp.check_gradient(np.linalg.pinv, np.eye(3, 2) + small)
    assert report.verdict == "pass" or (small and report.verdict == "inconclusive")


def test_a_failure_names_the_worst_element_and_both_numbers():
    def loss(scale, params):
        return scale * np.sum(params["w"] ** 2) + np.sum(params["rest"][1])

    def gradient(scale, params):
        dw = 2 * scale * params["w"] + [[0, 0.01], [0.5, 0]]
        return np.sum(params["w"] ** 2), {"rest": (0.0, np.ones(3)), "w": dw}

    params = {"w": np.array([[1.0, 2], [3, 4]]), "rest": (1.0, X)}
    report = bp.check_gradient(loss, 2.0, params, gradient=gradient)
    assert not report
    assert (report.verdict, report.argument, report.index) == ("fail", "params['w']", (1, 0))
    assert (report.claimed, report.numerical) == (12.5, pytest.approx(12))
    assert "params['w'][1, 0] is 12.5, but finite differences give 12 " in str(report)


def test_forms_of_a_claimed_gradient():
    def f(x, y, labels):
        return np.sum(x[labels] * y)

    labels = np.array([0, 1, 2])
    for gradient in (
        lambda x, y, labels: (y, x),
        lambda x, y, labels: [y, x, None],
        lambda x, y, labels: (None, x),
        lambda x, y, labels: y,
        (2 * X, X),
    ):
        assert verdict(f, X, 2 * X, labels, gradient=gradient) == "pass"
    assert verdict(f, X, 2 * X, labels, gradient=lambda x, y, labels: (y, y)) == "fail"
    assert verdict(f, X, 2 * X, labels, gradient=lambda x, y, labels: x, argnums=1) == "pass"
    assert verdict(lambda a, b: a * b, 2, 3, gradient=lambda a, b: np.array([b, a])) == "pass"
    assert verdict(lambda a, b: a * b, 2, 3.0, gradient=lambda a, b: (b + 1, a)) == "fail"
    assert verdict(lambda x: x @ x, [1, 2], gradient=lambda x: [2 * x[0], 2 * x[1]]) == "pass"
    report = bp.check_gradient(np.sum, np.ones((2, 3)), gradient=lambda x: np.ones((3, 2)))
    assert report.verdict == "fail" and "(3, 2)" in report.reason


def test_tensor_results():
    matrix = np.arange(6.0).reshape(2, 3)
    assert verdict(lambda x: matrix @ x, X, gradient=lambda x: matrix) == "pass"
    assert verdict(np.sin, X, gradient=np.cos) == "pass"
    assert verdict(np.sin, X, gradient=np.sin) == "fail"
    assert verdict(np.cumsum, X, gradient=lambda x: np.tri(3)) == "pass"
    assert verdict(np.cumsum, X, gradient=lambda x: np.tri(3).T) == "fail"
    # The columns of a softmax's Jacobian sum to 0, so the sum of its results would hide this.
    doubled = bp.primitive(bp.softmax, lambda g, out, x: 2 * out * (g - g @ out))
    assert verdict(doubled, X) == "fail"
    assert verdict(lambda x: {"a": bp.softmax(x), "b": (x[0], 1.0)}, X, order=2) == "pass"
    assert verdict(lambda x: np.sum(bp.softmax(x)), X) == "pass"


def test_plain_arrays_only_and_never_the_callers():
    seen, x = set(), X.copy()

    def f(x):
        seen.add(type(x))
        x **= 2
        return x.sum()

    assert verdict(f, x, gradient=lambda x: 2 * x) == verdict(f, Value(x), gradient=2 * X) == "pass"
    assert seen == {np.ndarray} and np.array_equal(x, X)


def test_stays_on_its_side_of_zero():
    seen = []
    assert verdict(lambda x: seen.append(x) or np.log(x), 1e-12, gradient=lambda x: 1 / x) == "pass"
    assert min(seen) > 0


@pytest.mark.parametrize(
    "rule", [lambda g, out, x: 2 * x, lambda g, out, x: abs(g) * 2 * x, lambda g, out, x: g * x]
)
def test_wrong_primitives(rule):
    assert verdict(bp.primitive(np.square, rule), 1.5) == "fail"


def test_higher_orders():
    def rule(g, out, x):
        return g * 3 * x * (x.data if isinstance(x, Value) else x)

    cube = bp.primitive(lambda x: x**3, rule)
    assert verdict(cube, X) == "pass"
    report = bp.check_gradient(cube, X, order=3)
    assert (report.verdict, report.order) == ("fail", 2)
    assert verdict(lambda x, y: np.sum(np.sin(x * y)), X, 0.5, order=3) == "pass"
    assert verdict(bp.grad(lambda x: np.sum(np.sin(x) * x[0])), X) == "pass"


def test_reasons_for_doubt():
    rng = np.random.default_rng(0)
    for f, x, reason in [
        (lambda x: np.sum(x * rng.random(3)), X, "not deterministic"),
        (lambda x: np.sum(bp.relu(x)), np.array([1.0, 0.0]), "x[1] there is a kink"),
        (np.max, np.ones(2), "kink"),
        (lambda x: np.sum(np.sqrt(x)), X, "nan"),
        (lambda x: x[:0], X, "empty"),
    ]:
        report = bp.check_gradient(f, x)
        assert report.verdict == "inconclusive" and reason in report.reason


def test_a_fault_beside_a_kink_or_an_infinity_still_fails():
    assert verdict(lambda x: abs(x).sum(), [0.0, 1.0], gradient=[0, 1.01]) == "fail"
    logits = np.array([-np.inf, 0.5, 1.0])
    assert verdict(bp.logsumexp, logits) == "pass"
    assert verdict(bp.logsumexp, logits, gradient=lambda x: 1.01 * bp.softmax(x)) == "fail"


def test_float32():
    x = X.astype(np.float32)
    assert verdict(lambda x: np.sum(np.tanh(x)), x, order=2) == "pass"

    def narrow(x):  # As JAX computes by default.
        return np.sum(np.sin(x.astype(np.float32)))

    assert verdict(narrow, X, gradient=lambda x: np.cos(x.astype(np.float32))) == "pass"
    assert verdict(narrow, X, gradient=lambda x: 1.002 * np.cos(x.astype(np.float32))) == "fail"
    report = bp.check_gradient(np.sum, x, gradient=lambda x: np.ones(3) + (x.dtype == np.float32))
    assert report.verdict == "inconclusive" and "float32" in report.reason


@pytest.mark.parametrize("dtype", [np.float64, np.float32])
def test_a_model_is_checked_and_left_as_it_was(dtype):
    model = nn.MLP(6, [40, 3], dtype=dtype, rng=0)
    x, labels = np.random.default_rng(1).normal(size=(5, 6)), np.array([0, 1, 2, 0, 1])
    before, held = model.state_dict(), model.layers[0].bias.data
    assert verdict(lambda m: nn.cross_entropy(m(x), labels), model) == "pass"
    leaky = bp.primitive(np.copy, lambda g, out, x: 1.001 * g)
    report = bp.check_gradient(lambda _: np.sum(leaky(model(x)) ** 2), model.parameters())
    assert report.verdict == "fail"
    for name, parameter in model.named_parameters().items():
        assert parameter.dtype == dtype and np.array_equal(parameter.data, before[name])
        assert not parameter.grad.any()
    assert model.layers[0].bias.data is held


@pytest.mark.parametrize("where", [0, 123_456, 999_999])
def test_one_slightly_wrong_element_in_a_million(where):
    x, calls = np.random.default_rng(0).normal(size=(1000, 1000)), []

    def f(x):
        calls.append(None)
        return np.vdot(x, x)

    gradient = 2 * x
    if not where:
        assert verdict(f, x, gradient=gradient) == "pass" and len(calls) < 40
    gradient.flat[where] *= 1.001
    report = bp.check_gradient(f, x, gradient=gradient)
    assert (report.verdict, report.index) == ("fail", divmod(where, 1000))
    assert len(calls) < 300


def test_many_results_and_many_scalars():
    x = np.random.default_rng(0).normal(size=500)
    assert verdict(np.tanh, x, order=2) == verdict(bp.relu, x) == "pass"
    assert verdict(bp.primitive(np.sin, lambda g, out, x: g * np.cos(x) * (x < 2.5)), x) == "fail"
    assert verdict(lambda xs: sum(v * v for v in xs), tuple(x.tolist())) == "pass"
    assert verdict(lambda x: np.sum(abs(x)), np.r_[x, 0]) == "inconclusive"
    assert verdict(lambda x: np.sum(np.log(x)), np.exp(8 * x)) == "pass"
    assert verdict(lambda x: np.sum(np.sin(x)), x, gradient=np.zeros(500)) == "fail"
    assert verdict(lambda x, unused: x**2, 1.0, x) == "pass"


def test_works_under_no_grad_and_on_jit_functions():
    with bp.no_grad():
        assert verdict(np.sin, X, order=2) == "pass"
    assert verdict(bp.jit(lambda x: np.sum(np.sin(x)), native=False), X) == "pass"


def test_bad_input():
    for error, args, keywords in [
        (InputError, (3.0, np.sin), {}),
        (InputError, (np.sin,), {}),
        (InputError, (np.sin, 1j), {}),
        (InputError, (np.sin, "text"), {}),
        (InputError, (lambda x: None, 1.0), {}),
        (InputError, (np.sin, 1.0), {"argnums": 1}),
        (InputError, (np.sin, 1.0), {"gradient": np.cos, "order": 2}),
        (InputError, (lambda p: p["a"], {"a": 1.0}), {"gradient": lambda p: {"b": 1.0}}),
        (RangeError, (np.sin, 1.0), {"order": 0}),
        (ZeroDivisionError, (lambda x: 1 // 0, 1.0), {}),
    ]:
        with pytest.raises(error):
            bp.check_gradient(*args, **keywords)
    with pytest.raises(TraceError):
        bp.vmap(lambda x: bp.check_gradient(np.sin, x))(X)
