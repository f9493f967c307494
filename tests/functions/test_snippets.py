"""Awkward but ordinary NumPy, as a scientist writes it. Each snippet is differentiated as it is."""

import numpy as np
import pytest
from scipy import special

import tinygrad_bp as bp
from tinygrad_bp import Value, errors

POINT = np.array([0.7, 1.3, 0.4, 2.1])
T = np.linspace(0.1, 2, 6)
A = np.arange(8.0).reshape(2, 4) / 7
NAMES = {"np": np, "special": special, "t": T, "A": A}

LISTS = [
    "np.array([p[0] * p[1], -p[2]]) @ np.array([1.0, 2.0])",
    "np.sum(np.array([p[0], 1.0, p[1]]) ** 2)",
    "np.array([[p[0], p[1]], [0, p[2]]]).dot(p[:2]).sum()",
    "np.sum(np.array([p, 2 * p]) * A)",
    "np.sum(p[:2] * np.array([p[2], p[3]]))",
    "np.sum(p[:2] + [p[2], 1]) ** 2",
    "np.sum(np.exp([p[0], p[1]]))",
    "np.sum(np.sqrt(np.abs(np.array([p[0], -p[1]]))))",
    "np.sum(np.arctan2([p[0], p[1]], [p[2], p[3]]))",
    "np.mean([p[0], p[1] ** 2])",
    "np.mean([p, p**2], axis=0) @ p",
    "np.mean([p, p**2])",
    "np.sum([np.sin(k * p[k]) for k in range(4)])",
    "np.prod([p[0], p[1], 3])",
    "np.var([p[0], p[1], p[3]])",
    "np.std([p[0], p[1], p[3]], ddof=1)",
    "np.median([p[0], p[1], p[3], p[2]])",
    "np.average([p[0], p[1]], weights=[1, 3])",
    "np.max([p[0], p[1]]) * np.min([p[2], 5.0])",
    "np.linalg.norm([p[0], p[1]])",
    "np.dot([p[0], p[1]], [p[2], p[3]])",
    "np.cumsum([p[0], p[1], p[2]])[1] ** 2",
    "np.diff([p[0], p[1], p[2]]).prod()",
    "np.sum(np.clip([p[0], p[1]], 0, 1) * np.floor([p[3], p[1]]))",
    "np.sum(np.where([True, False], [p[0], p[1]], [p[2], p[3]]))",
    "np.nanmean([p[0], p[1] ** 2]) * np.round([p[3]])[0]",
    "np.nansum([p[0], np.nan, p[1] ** 2])",
    "np.sum(np.asarray(p) ** 2)",
    "np.sum(np.concatenate([[p[0]], p[1:] ** 2, [1.0]]))",
    "np.sum(np.r_[p[0], p[1:] ** 2, 1.0] ** 2)",
    "np.sum(np.c_[p, p**2] @ [1, 2])",
    "np.sum(np.diag([p[0], p[1]]) @ A)",
    "np.sum(np.full(3, p[0]) * t[:3])",
    "np.polyval([p[0], p[1], 1], 0.3)",
    "np.sum(A.dot(p) ** 2)",
    "np.vectorize(lambda a: a * a if a > 1 else -a)(p).sum()",
    "sum(x * x for x in p) + max(p) - min(p[0], p[1]) + sorted(p)[1]",
]
ARRAYS = [
    "np.sum((p[0] * np.exp(-p[1] * t) * np.cos(2 * np.pi * p[2] * t + p[3]) - t) ** 2)",
    "np.sum(np.where(t < p[1], p[0] * t, p[0] * p[1] + p[2] * np.sqrt(np.abs(t - p[1]))))",
    "np.sum(np.diff(np.pad(p, 1, mode='edge'), 2) ** 2)",
    "np.sum((np.roll(p, 1) - 2 * p + np.roll(p, -1)) ** 2)",
    "np.sum(np.triu(np.subtract.outer(p, p), 1) ** 2)",
    "np.sum(1 / np.abs(p[:, None] - p)[np.triu_indices(4, 1)])",
    "np.sum(np.hypot(*np.meshgrid(p, t)))",
    "np.sum(np.sin(np.linspace(0, p[0], 7)) * np.linspace(p[1], p[2], 7))",
    "np.max(1 - (worth := np.cumprod(1 + np.sin(3 * p))) / np.maximum.accumulate(worth))",
    "np.subtract(*np.percentile(p, [75, 25])) + np.median(np.abs(p - np.median(p) + 0.05))",
    "((p - p.mean()) / p.std(ddof=1)).clip(-1, 1).dot(t[:4])",
    "np.corrcoef(p, t[:4])[0, 1] + np.cov(np.vstack([p, p**2])).trace()",
    "np.nanmean((np.outer(p, t) - np.where(t > 1, np.nan, t)) ** 2)",
    "np.sum(np.gradient(np.sin(p[0] * t), t) ** 2)",
    "np.sum(np.append(p, 1 - p.sum()) ** 2) + np.insert(p, 0, 0).cumsum()[2]",
    "np.sum(np.sort(p)[::-1][:2] * p[np.argsort(-p)[:2]])",
    "np.sum(np.tile(p, (2, 1)).T.ravel() * np.repeat(p, 2)[::-1])",
    "np.sum(np.lib.stride_tricks.sliding_window_view(p, 2).prod(-1))",
    "np.sum(np.degrees(np.arctan2(p[1:], p[:-1])) % 30) + np.sum(np.sinc(p * t[:4]))",
    "np.sum(special.xlogy(np.arange(4), p) - p - special.gammaln(p + 1))",
    "np.sum(0.5 * (1 + special.erf((t - p[0]) / (p[1] * np.sqrt(2)))))",
    "np.logaddexp.reduce(np.log(p / p.sum()) - (t[:, None] - p) ** 2, axis=1).sum()",
    "np.sum(np.ones_like(p) * p[0] + np.full_like(p, p[1]) * np.zeros_like(p) + np.square(p))",
    "np.sum(np.isfinite(p) * np.round(p) * p) + np.count_nonzero(p > 1) * p[-1]",
    "np.prod(np.split(p, 2)[1]) + np.sum(np.atleast_2d(p).T * np.squeeze(p[None]))",
    "p.std(0, None, None, 1) + np.nansum(p, 0, None, None, True)[0] * np.mean(p, out=None)",
    "np.sum(np.hstack([p, np.take(p, [5], 0, None, 'wrap')], casting='same_kind') ** 2)",
    "np.linalg.det(np.block([[p[0], p[1]], [p[2], 1.0]]))",
    "np.sum(np.bincount([0, 1, 1, 0], weights=p) ** 2)",
    "np.sum(np.apply_along_axis(lambda row: row[0] * row[1], 1, p.reshape(2, 2)))",
]


def check(function):
    value, _ = bp.value_and_grad(function)(POINT)
    assert value == pytest.approx(function(POINT), rel=1e-12)
    report = bp.check_gradient(function, POINT, order=2)
    assert report.verdict == "pass", report


@pytest.mark.parametrize("code", LISTS + ARRAYS)
def test_snippet(code):
    check(eval(f"lambda p: {code}", NAMES))


@pytest.mark.parametrize("code", ARRAYS)
def test_snippet_as_native_code(code):
    gradient = bp.grad(eval(f"lambda p: {code}", NAMES))
    compiled = bp.jit(gradient)
    compiled(POINT)
    np.testing.assert_allclose(
        compiled(POINT[::-1] + 0.01), gradient(POINT[::-1] + 0.01), 1e-9, 1e-12
    )


@pytest.mark.parametrize(
    "code", ["np.tile(x, 1)", "np.repeat(x, 1)", "np.pad(x, 0)", "np.meshgrid(x)[0]", "np.clip(x)"]
)
def test_what_numpy_copies_may_be_updated_in_place(code):
    def function(x):
        y = eval(code, {"np": np, "x": x})
        y += 1
        return x * y

    np.testing.assert_array_equal(bp.vmap(function)(A), A * (A + 1))


def test_runge_kutta_on_an_array_of_values():
    def final_prey(p):
        def slope(state):
            prey, hunters = state
            return np.array(
                [p[0] * prey - p[1] * prey * hunters, p[2] * prey * hunters - p[3] * hunters]
            )

        state = np.array([1.0, 0.5])
        for _ in range(5):
            state = state + 0.1 * slope(state + 0.05 * slope(state))
        return state[0]

    check(final_prey)


@pytest.mark.parametrize(
    ("code", "error", "words"),
    [
        ("np.fft.fft(p)", errors.UnsupportedError, "numpy.fft.fft"),
        ("special.j0(p)", errors.UnsupportedError, "j0"),
        ("np.add.reduceat(p, [0, 2])", errors.UnsupportedError, "add.reduceat"),
        ("np.sum(p, out=np.zeros(()))", errors.UnsupportedError, "out="),
        ("np.nanmean(p, out=np.zeros(()))", errors.UnsupportedError, "nanmean.*out="),
        (
            "np.quantile(p, 0.5, weights=p, method='inverted_cdf')",
            errors.UnsupportedError,
            "weights=",
        ),
        ("np.pad(p, 1, 'edge', end_values=1)", errors.UnsupportedError, "end_values="),
        ("np.full_like(t, p[0])", errors.UnsupportedError, "broadcast_to"),
        ("np.add.at(t, [0], p[0])", errors.UnsupportedError, r"at\[index\].add"),
        ("np.fill_diagonal(np.outer(p, p), 0)", errors.UnsupportedError, "np.where"),
        ("np.sum(p, 0, None, np.zeros(()))", errors.UnsupportedError, "out="),
        ("np.stack([p], casting='no')", errors.UnsupportedError, "casting="),
        ("np.ravel(p, 'K')", errors.UnsupportedError, "order='K'"),
        ("np.nan_to_num(p, copy=False)", errors.InputError, "in place"),
        ("np.where(p > 0, p)", errors.ShapeError, "both"),
        ("np.percentile(p, 101)", errors.RangeError, "from 0 to 100"),
        ("np.average(p, weights=[1, -1, 0, 0])", ZeroDivisionError, "sum to zero"),
        ("np.cov(p, aweights=-p)", errors.RangeError, "aweights"),
        ("np.split(p, 3)", errors.ShapeError, "array_split"),
        ("np.sum(p, axis=1)", np.exceptions.AxisError, "axis 1"),
    ],
)
def test_refusals_name_the_cause(code, error, words):
    with pytest.raises(error, match=words):
        eval(code, NAMES | {"p": Value(POINT)})


@pytest.mark.parametrize(
    "code",
    [
        "np.stack([p, p])",
        "np.pad(p, 1)",
        "np.diag(p)",
        "np.sort(p)",
        "np.tile(p, 2)",
        "np.modf(p)[0]",
        "np.copysign(1, p)",
        "np.cumprod(p)",
        "np.clip(p, -5, 5)",
        "special.erf(p)",
        "np.nan_to_num(p)",
    ],
)
def test_negative_zero_keeps_its_sign(code):
    x = np.array([-0.0, -1.0, 2.0])
    got, expected = eval(code, NAMES | {"p": Value(x)}), eval(code, NAMES | {"p": x})
    np.testing.assert_array_equal(np.signbit(got), np.signbit(expected))
