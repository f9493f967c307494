"""Fit a damped oscillation to noisy measurements, and give each parameter a standard error."""

import numpy as np
from scipy.optimize import least_squares

import tinygrad_bp as bp

NAMES = ("amplitude", "decay", "frequency", "phase", "offset")
TRUTH = np.array([2.0, 0.3, 2.5, 0.4, 0.5])
START = np.array([1.0, 0.1, 2.3, 0.0, 0.0])


def model(parameters, t):
    amplitude, decay, frequency, phase, offset = parameters
    return amplitude * np.exp(-decay * t) * np.cos(frequency * t + phase) + offset


def make_data(size=100, seed=0):
    t = np.linspace(0, 10, size)
    return t, model(TRUTH, t) + np.random.default_rng(seed).normal(0, 0.05, size)


def residuals(parameters, data):
    t, y = data
    return model(parameters, t) - y


def objective(parameters, data):
    """Half the sum of squares, which `least_squares` minimises."""
    return np.sum(residuals(parameters, data) ** 2) / 2


def fit(data):
    """The best parameters and their standard errors."""
    jacobian = bp.jacobian(residuals)
    best = least_squares(residuals, START, jac=jacobian, args=(data,)).x
    slopes = jacobian(best, data)
    variance = 2 * objective(best, data) / (len(slopes) - len(best))
    return best, np.sqrt(variance * np.diag(np.linalg.inv(slopes.T @ slopes)))


if __name__ == "__main__":
    for name, value, error, truth in zip(NAMES, *fit(make_data()), TRUTH, strict=True):
        print(f"{name:10} {value:7.4f} ± {error:.4f}   (true value {truth})")
