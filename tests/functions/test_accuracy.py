"""Values and derivatives against mpmath, out to the tails, where finite differences are blind."""

import subprocess
import sys

import mpmath as mp
import numpy as np
import pytest
from scipy import special

import tinygrad_bp as bp
from tinygrad_bp import Value

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")
NEAR_ONE = [1e-12, 0.3, -0.7, 1 - 2.0**-40, -1 + 2.0**-40]
GAMMA = [
    1e-30,
    0.2,
    0.5,
    1 + 1e-9,
    1.4616321,
    1.5,
    2 - 1e-9,
    3.7,
    9.9,
    10,
    41.5,
    -0.3,
    -7.6,
    -3 + 1e-7,
]


def erfcinv(q):
    return mp.erfinv(1 - q)


# (ours, the reference, points)
FUNCTIONS = {
    "tan": (np.tan, mp.tan, [1e-12, 1.5707963, -40.0]),
    "sinh": (np.sinh, mp.sinh, [1e-12, -700.0]),
    "cosh": (np.cosh, mp.cosh, [1e-12, -700.0]),
    "arcsin": (np.arcsin, mp.asin, NEAR_ONE),
    "arccos": (np.arccos, mp.acos, NEAR_ONE),
    "arctanh": (np.arctanh, mp.atanh, NEAR_ONE),
    "arcsinh": (np.arcsinh, mp.asinh, [1e-12, -3.0, 1e30]),
    "arccosh": (np.arccosh, mp.acosh, [1 + 2.0**-40, 3.0, 1e30]),
    "exp2": (np.exp2, lambda x: 2**x, [1e-12, -900.0, 900.0]),
    "log2": (np.log2, lambda x: mp.log(x, 2), [1e-30, 1e30]),
    "log10": (np.log10, mp.log10, [1e-30, 1e30]),
    "cbrt": (np.cbrt, mp.cbrt, [1e-30, 1e30]),
    "hypot": (lambda x: np.hypot(x, 2), lambda x: mp.hypot(x, 2), [1e-12, -1.0, 1e12]),
    "arctan2": (lambda x: np.arctan2(2, x), lambda x: mp.atan2(2, x), [1e-12, -1.0, 1e12]),
    "logaddexp2": (lambda x: np.logaddexp2(x, 0), lambda x: mp.log(2**x + 1, 2),
                   [-90.0, 1.0, 90.0]),
    "sinc": (np.sinc, mp.sincpi, [1e-12, 1e-4, 0.31, -0.33, 7.3]),
    "exprel": (special.exprel, lambda x: mp.expm1(x) / x, [1e-12, 0.99, -1.01, -900.0, 600.0]),
    "expit": (special.expit, mp.sigmoid, [-90.0, 1.0, 90.0]),
    "log_expit": (special.log_expit, lambda x: mp.log(mp.sigmoid(x)), [-90.0, 1.0, 90.0]),
    "logit": (special.logit, lambda p: mp.log(p / (1 - p)), [1e-30, 0.5 + 1e-9, 0.3, 1 - 1e-12]),
    "erf": (special.erf, mp.erf, [1e-12, 0.49, -0.51, 3.0, -9.0]),
    "erfc": (special.erfc, mp.erfc, [1e-12, -2.0, 3.0, 26.0]),
    "erfcx": (special.erfcx, lambda x: mp.exp(x * x) * mp.erfc(x), [-20.0, 1e-12, 1.9, 2.1, 1e9]),
    "ndtr": (special.ndtr, mp.ncdf, [-37.0, -3.0, 1e-12, 9.0]),
    "log_ndtr": (special.log_ndtr, lambda x: mp.log(mp.ncdf(x)), [-300.0, -3.0, 0.0, 2.0, 12.0]),
    "erfinv": (special.erfinv, mp.erfinv, [1e-12, 0.5, -0.51, 1 - 2.0**-50]),
    "erfcinv": (special.erfcinv, erfcinv, [1e-20, 0.49, 1.2, 1.999]),
    "ndtri": (special.ndtri, lambda p: -mp.sqrt(2) * erfcinv(2 * p), [1e-20, 0.5 + 1e-9, 0.975]),
    "gamma": (special.gamma, mp.gamma, [*GAMMA, 150.3]),
    "gammaln": (special.gammaln, lambda x: mp.log(abs(mp.gamma(x))), [*GAMMA, 1e15]),
    "digamma": (special.digamma, mp.digamma, [*GAMMA, 1e15]),
    "betaln": (lambda x: special.betaln(x, 2.5), lambda x: mp.log(mp.beta(x, 2.5)),
               [1e-9, 2.5, 9.9, 10.1, 1e12]),
    "xlog1py": (lambda x: special.xlog1py(3, x), lambda x: 3 * mp.log1p(x),
                [1e-20, -1 + 1e-9, 1e20]),
    "rel_entr": (lambda x: special.rel_entr(x, 3), lambda x: x * mp.log(x / 3),
                 [1e-20, 3 + 1e-9, 1e20]),
}  # fmt: skip


@pytest.mark.parametrize("name", FUNCTIONS)
def test_value_and_three_derivatives(name):
    ours, reference, points = FUNCTIONS[name]
    with mp.workdps(90):
        steps = [mp.mpf(1e-22) * (abs(x) or 1) for x in points]
        exact = [
            [
                float(mp.diff(reference, mp.mpf(x), n, h=h))
                for x, h in zip(points, steps, strict=True)
            ]
            for n in range(4)
        ]
    for order, rtol in enumerate([5e-15, 1e-12, 1e-11, 1e-10]):
        on_numbers = [ours(Value(x)).data for x in points]
        np.testing.assert_allclose(on_numbers, exact[order], rtol, err_msg=f"order {order}")
        on_an_array = ours(Value(points)).data
        np.testing.assert_allclose(on_an_array, exact[order], rtol, err_msg=f"order {order}")
        ours = bp.grad(lambda x, f=ours: np.sum(f(x)))


WIDE = np.concatenate([np.geomspace(1e-300, 1e300, 601), np.linspace(0.013, 39, 3001)])
ODD = [0.0, -0.0, np.inf, -np.inf, np.nan, 1.0, 2.0, -1.0, -2.0, 171.5, 172.0, -180.5]


@pytest.mark.parametrize(
    "name",
    "erf erfc erfcx erfinv erfcinv ndtr log_ndtr ndtri logit gamma gammaln digamma exprel".split(),  # noqa: SIM905
)
def test_dense_grid_against_scipy(name):
    function, x = getattr(special, name), np.concatenate([WIDE, -WIDE, ODD])
    # Near their negative roots, these two are differences of larger numbers, in SciPy too.
    atol = np.where(x < 0, 1e-13, 0) if name in ("gammaln", "digamma") else 1e-300
    wrong = ~np.isclose(function(Value(x)).data, function(x), 1e-12, atol, equal_nan=True)
    assert not wrong.any(), x[wrong]


def test_gamma_of_small_integers_is_exact():
    assert special.gamma(Value([1, 2, 3, 5, 11])).data.tolist() == [1, 1, 2, 24, 3628800]


def test_gelu_needs_no_scipy():
    code = "import sys, tinygrad_bp as bp; print(bp.grad(bp.gelu)(0.0), 'scipy' in sys.modules)"
    assert subprocess.check_output([sys.executable, "-c", code], text=True).split() == [
        "0.5",
        "False",
    ]
