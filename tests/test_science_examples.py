"""The scientific examples run, and agree with SciPy and with textbook formulas."""

import runpy
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import integrate, optimize, stats

import tinygrad_bp as bp

EXAMPLES = Path(__file__).parent.parent / "examples"
NAMES = ["curve_fit", "gaussian_process", "ode_fit"]


def load(name, run_name=None):
    return SimpleNamespace(**runpy.run_path(str(EXAMPLES / f"{name}.py"), run_name=run_name))


@pytest.mark.parametrize("name", NAMES)
def test_each_prints_a_line_for_each_parameter(name, capsys):
    example = load(name, "__main__")
    lines = capsys.readouterr().out.splitlines()
    assert all(line.startswith(p) for line, p in zip(lines, example.NAMES, strict=True))
    assert "nan" not in "".join(lines)


@pytest.mark.parametrize("name", NAMES)
def test_each_objective_has_the_right_derivatives_and_compiles(name):
    example = load(name)
    start, data = example.START, example.make_data(12)
    assert bp.check_gradient(lambda p: example.objective(p, data), start, order=2).verdict == "pass"
    gradient = bp.grad(example.objective)
    compiled = bp.jit(lambda p: gradient(p, data))
    for point in (start, 1.01 * start):
        assert_allclose(compiled(point), gradient(point, data), rtol=1e-9)


def test_the_curve_fit_and_its_errors_are_scipys():
    example = load("curve_fit")
    data = example.make_data()
    best, errors = example.fit(data)
    expected, covariance = optimize.curve_fit(
        lambda t, *p: example.model(p, t), *data, example.START
    )
    assert_allclose(best, expected, rtol=1e-5)
    assert_allclose(errors, np.sqrt(np.diag(covariance)), rtol=1e-4)
    assert np.all(abs(best - example.TRUTH) < 3 * errors)


def test_the_gaussian_process_finds_the_most_likely_parameters():
    example = load("gaussian_process")
    x, y = data = example.make_data()
    best, errors = example.fit(data)

    def cost(parameters):
        return -stats.multivariate_normal(cov=example.covariance(parameters, x)).logpdf(y)

    assert_allclose(example.objective(best, data), cost(best))
    search = optimize.minimize(cost, example.START, method="Nelder-Mead", tol=1e-6)
    assert_allclose(best, search.x, atol=1e-4)
    assert abs(best[2] - np.log(example.NOISE)) < 3 * errors[2]


def test_the_ode_fit_recovers_the_rates():
    example = load("ode_fit")
    times, _ = data = example.make_data()
    exact = integrate.solve_ivp(
        lambda t, state: example.lotka_volterra(state, example.TRUTH),
        times[[0, -1]],
        example.POPULATIONS,
        t_eval=times,
        rtol=1e-9,
    )
    assert_allclose(example.simulate(example.TRUTH, times), exact.y.T, rtol=1e-4)
    best = example.fit(data)
    assert_allclose(
        best, optimize.least_squares(example.residuals, example.START, args=(data,)).x, 1e-5
    )
    assert_allclose(best, example.TRUTH, rtol=0.02)
