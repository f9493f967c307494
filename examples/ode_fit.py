"""Fit the rates of a predator-prey model by differentiating through its Runge-Kutta steps."""

import numpy as np
from scipy.optimize import least_squares

import tinygrad_bp as bp

NAMES = ("prey growth", "predation", "predator death", "conversion")
TRUTH = np.array([1.1, 0.4, 0.8, 0.2])
START = np.array([1.0, 0.5, 0.7, 0.25])
POPULATIONS = np.array([6.0, 2.0])


def lotka_volterra(state, parameters):
    prey, predators = state
    growth, predation, death, conversion = parameters
    du = growth * prey - predation * prey * predators
    dv = conversion * prey * predators - death * predators
    return np.array([du, dv])


def simulate(parameters, times):
    """The populations at each time, by one classical Runge-Kutta step from the time before."""
    states = [POPULATIONS]
    for step in np.diff(times):
        state = states[-1]
        k1 = lotka_volterra(state, parameters)
        k2 = lotka_volterra(state + step / 2 * k1, parameters)
        k3 = lotka_volterra(state + step / 2 * k2, parameters)
        k4 = lotka_volterra(state + step * k3, parameters)
        states.append(state + step / 6 * (k1 + 2 * k2 + 2 * k3 + k4))
    return np.array(states)


def make_data(size=40, seed=0):
    """Noisy counts after each of `size` steps."""
    times = np.linspace(0, 8, size + 1)
    noise = np.random.default_rng(seed).normal(0, 0.1, (size + 1, 2))
    return times, simulate(TRUTH, times) + noise


def residuals(parameters, data):
    times, observed = data
    return np.ravel(simulate(parameters, times) - observed)


def objective(parameters, data):
    """Half the sum of squares, which `least_squares` minimises."""
    return np.sum(residuals(parameters, data) ** 2) / 2


def fit(data):
    """The best parameters."""
    return least_squares(residuals, START, jac=bp.jacobian(residuals), args=(data,)).x


if __name__ == "__main__":
    for name, value, truth in zip(NAMES, fit(make_data()), TRUTH, strict=True):
        print(f"{name:15} {value:.3f}   (true value {truth})")
