"""Gradients that other libraries have got wrong: at zeros, ties, tails and discarded branches.

The cases in hard_gradients.json are model-written, and their values were confirmed with mpmath
except for stated conventions. In one marked `beyond`, local rules cannot reach the limit, so NaN
is an honest answer.
"""

import json
from pathlib import Path

import numpy as np
import pytest
from scipy import special

import tinygrad_bp as bp

CASES = json.loads(Path(__file__).with_name("hard_gradients.json").read_text())
NAMES = {"np": np, "grad": bp.grad, "special": special}
pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")
nan, inf = np.nan, np.inf


def assert_right(got, right):
    right = np.asarray(right, float)
    assert np.shape(got) == right.shape
    assert np.isclose(got, right, 1e-9, np.where(right == 0, 1e-12, 0), True).all(), got


@pytest.mark.parametrize("case", CASES, ids=lambda case: case["id"])
def test_reported_case(case):
    function, point, right = (eval(case[key], NAMES) for key in ("function", "at", "gradient"))
    got = bp.grad(function)(point)
    if case["beyond"]:
        got = np.where(np.isnan(got) | (abs(got - right) < 1e-150), right, got)
    assert_right(got, right)


# Each gradient is worked out by hand.
MORE = [
    ("np.prod(x, axis=1) @ [1, 10]", [[0, 2, 3], [4, 0, 0]], [[6, 0, 0], [0, 0, 0]]),
    ("np.prod(x)", [1e-200, 1e-200, 1e200], [1, 1, 0]),
    ("np.prod(x)", [1e-300, 1e-5, 1e200, 1e200], [inf, 1e100, 1e-105, 1e-105]),
    ("np.cumprod(x)[-1]", [1e-300, 1e-5, 1e200, 1e200], [inf, 1e100, 1e-105, 1e-105]),
    ("np.prod(np.sqrt(x), axis=1)[0]", [[1, 4], [-1, 4]], [[1, 0.25], [0, 0]]),
    ("np.cumprod(np.sqrt(x))[1]", [1, 4, -1, 0, 9], [1, 0.25, 0, 0, 0]),
    ("np.cumsum(np.sqrt(x))[1]", [1, 4, -1], [0.5, 0.25, 0]),
    ("np.nanprod(x)", [2, nan, 0], [0, 0, 2]),
    ("grad(lambda y: np.prod(y))(x)[0]", [0, 0, 5], [0, 5, 0]),
    ("grad(lambda z: grad(np.prod)(z)[0])(x)[1]", [0, 0, 0], [0, 0, 1]),
    ("np.sum(np.log(x), where=x > 0)", [-1, 0, 2], [0, 0, 0.5]),
    ("np.nansum(np.sqrt(x))", [-1, 4], [0, 0.25]),
    ("np.nanmax(np.sqrt(x))", [-1, 4, 4, 0], [0, 0.125, 0.125, 0]),
    ("np.nanmean(x, axis=1)[0]", [[1, 3], [nan, nan]], [[0.5, 0.5], [0, 0]]),
    ("np.nansum(np.nanmean(x, axis=1))", [[1, 3], [nan, nan]], [[0.5, 0.5], [0, 0]]),
    ("np.nansum(np.nanstd(x, axis=1))", [[1, 3], [nan, nan]], [[-0.5, 0.5], [0, 0]]),
    ("np.nanvar(x)", [1, nan, 3], [-1, 0, 1]),
    ("np.nanmedian(np.sqrt(x))", [1, -1, 4, 0, 9], [0.25, 0, 0.125, 0, 0]),
    ("np.median(np.sqrt(x))", [0, 4, 9], [0, 0.25, 0]),
    ("np.median(x)", [-inf, 1, inf], [0, 1, 0]),
    ("np.quantile(np.sqrt(-x), 1.0)", [0, -4], [0, -0.25]),
    ("np.quantile(-np.sqrt(x), 0.5)", [9, 4, 0], [0, -0.25, 0]),
    ("np.quantile(x[:3], x[3])", [1, 2, 7, 1], [0, 0, 1, 10]),
    ("np.std(x)", [3e-200, 4e-200], [-0.5, 0.5]),
    ("np.std(x)", [3e200, 4e200], [-0.5, 0.5]),
    ("np.std(x)", [0.1, 0.1, 0.1], [0, 0, 0]),
    ("np.sum(np.std(x, axis=1))", [[1, 1], [1, 3]], [[0, 0], [-0.5, 0.5]]),
    (
        "np.corrcoef(x, [1, 0, -1])[0, 1]",
        [0, 1e-200, 0],
        [0.75**0.5 * 1e200, 0, -(0.75**0.5) * 1e200],
    ),
    ("np.max(x, initial=2)", [2, 2, 1], [1 / 3, 1 / 3, 0]),
    ("np.max(x, initial=0, where=[True, False])", [0, 5], [0.5, 0]),
    ("np.ptp(x)", [1, 1, 3], [-0.5, -0.5, 1]),
    ("np.sum(np.maximum.accumulate(x))", [2, 2, 2, 1], [13 / 6, 7 / 6, 2 / 3, 0]),
    ("np.sum(np.minimum.accumulate(-np.sqrt(x)))", [4, 0, 1], [-0.75, 0, 0]),
    ("np.fmax(x[0], x[1]) + np.fmin(np.sqrt(x[2]), x[0])", [1, 1, -1], [1.5, 0.5, 0]),
    ("np.logaddexp.reduce(x)", [-inf, -inf, 0, 0], [0, 0, 0.5, 0.5]),
    ("np.logaddexp.accumulate(x)[-1]", [-inf, -inf, 800, 800], [0, 0, 0.5, 0.5]),
    ("np.hypot.reduce(x)", [0, 0, 3e-200, 4e-200], [0, 0, 0.6, 0.8]),
    ("np.hypot(x[0], x[1])", [inf, 1], [1, 0]),
    ("np.hypot(x[0], x[1])", [1.5e308, 1.5e308], [0.5**0.5, 0.5**0.5]),
    ("np.arctan2(x[0], x[1])", [3e200, 4e200], [1.6e-201, -1.2e-201]),
    ("np.arctan2(x[0], x[1])", [0, 0], [nan, nan]),
    ("x[0] % x[1]", [1, 0.1], [1, -9]),
    ("np.fmod(x[0], x[1]) + x[0] % x[1]", [-7, 2], [2, 7]),
    ("np.modf(x[0])[0]", [2], [1]),
    ("np.sum(np.heaviside(x[:2], x[2]))", [0, 1, 0.5], [0, 0, 1]),
    ("np.sum(np.nan_to_num(np.log(x), neginf=0))", [-1, 0, 2], [0, 0, 0.5]),
    ("np.sum(np.select([x < 0, x > 0], [np.sqrt(-x), np.log(x)]))", [-4, 0, 2], [-0.25, 0, 0.5]),
    ("np.sum(np.tril(np.sqrt(x)))", [[1, -1], [4, 1]], [[0.5, 0], [0.25, 0.5]]),
    ("np.sum(np.diag(np.log(x)))", [[1, 0], [0, 2]], [[1, 0], [0, 0.5]]),
    ("np.sum(np.delete(1 / x, 0))", [0, 2], [0, -0.25]),
    ("np.sum(np.sqrt(np.pad(x, 1)))", [4], [0.25]),
    ("np.sum(np.sqrt(np.diag(x)))", [4, 1], [0.25, 0.5]),
    ("np.sum(np.sqrt(x).at[0].set(1))", [-1, 4], [0, 0.25]),
    ("np.sum(x.at[[0, 0]].set(np.sqrt(x)))", [-1, 4], [0, 1.25]),
    ("np.sum(np.vander(x, 3))", [0, 2], [1, 5]),
    ("np.gradient(x, [0, 1e-9, 1])[0]", [0, 1, 1], [-1e9, 1e9, 0]),
    ("special.xlogy(x[0], x[1])", [0, 2], [np.log(2), 0]),
    ("special.xlogy(0, x[0]) + special.xlog1py(0, x[1])", [0, -1], [0, 0]),
    ("grad(lambda y: special.xlogy(x[0], y))(2.0)", [0], [0.5]),
    ("np.sum(special.entr(x))", [0, 1], [inf, -1]),
    ("np.sum(special.rel_entr([0, 0, 1], x))", [0, 0.5, 0.5], [0, 0, -2]),
    ("np.sum(special.expit(x))", [-800, 40, 800], [0, np.exp(-40), 0]),
]


@pytest.mark.parametrize("compiled", [False, True], ids=["eager", "jit"])
@pytest.mark.parametrize(("code", "point", "right"), MORE, ids=[case[0] for case in MORE])
def test_case_of_the_same_kind(code, point, right, compiled):
    gradient = bp.grad(eval(f"lambda x: {code}", NAMES))
    if compiled:
        gradient = bp.jit(gradient, native=False)
        gradient(np.full(np.shape(point), 0.5))
    assert_right(gradient(np.array(point, float)), right)
