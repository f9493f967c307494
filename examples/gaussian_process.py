"""Choose a Gaussian process's hyperparameters by maximising its marginal likelihood."""

import numpy as np
from scipy.optimize import minimize

import tinygrad_bp as bp

NAMES = ("length scale", "signal", "noise")
NOISE = 0.1
START = np.log([1.0, 1.0, 0.5])  # The parameters are logarithms, so they stay positive.


def make_data(size=60, seed=0):
    rng = np.random.default_rng(seed)
    x = np.sort(rng.uniform(0, 10, size))
    return x, np.sin(x) + rng.normal(0, NOISE, size)


def covariance(parameters, x):
    length, signal, noise = np.exp(parameters)
    squared_distance = (x[:, None] - x[None, :]) ** 2
    return signal**2 * np.exp(-0.5 / length**2 * squared_distance) + noise**2 * np.eye(len(x))


def objective(parameters, data):
    """The negative log marginal likelihood."""
    x, y = data
    lower = np.linalg.cholesky(covariance(parameters, x))
    whitened = np.linalg.solve(lower, y)
    log_determinant = 2 * np.sum(np.log(np.diag(lower)))
    return 0.5 * (np.dot(whitened, whitened) + log_determinant + len(x) * np.log(2 * np.pi))


def fit(data):
    """The best parameters, and their standard errors from the curvature there."""
    best = minimize(bp.value_and_grad(objective), START, args=(data,), jac=True).x
    return best, np.sqrt(np.diag(np.linalg.inv(bp.hessian(objective)(best, data))))


if __name__ == "__main__":
    for name, value, error in zip(NAMES, *fit(make_data()), strict=True):
        low, high = np.exp([value - 2 * error, value + 2 * error])
        print(f"{name:13} {np.exp(value):.3f}   (95% interval {low:.3f} to {high:.3f})")
