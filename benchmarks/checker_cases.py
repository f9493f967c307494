"""Functions in plain NumPy with hand-derived gradients, and faults to plant in those gradients.

The checker's step and error rules were tuned on `TUNING`. `HELD_OUT` was written afterwards.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np


class Case(NamedTuple):
    group: str
    name: str
    function: Callable
    gradient: Callable
    x: np.ndarray


def each(f, df):
    """An elementwise function, summed."""
    return lambda x: np.sum(f(x)), df


def logistic(x):
    return 1 / (1 + np.exp(-x))


def softmax(x):
    weights = np.exp(x - x.max())
    return weights / weights.sum()


def rosenbrock(x):
    return np.sum(100 * (x[1:] - x[:-1] ** 2) ** 2 + (1 - x[:-1]) ** 2) + x[-1] ** 2


def rosenbrock_gradient(x):
    valley, gradient = x[1:] - x[:-1] ** 2, np.zeros_like(x)
    gradient[:-1] += -400 * x[:-1] * valley - 2 * (1 - x[:-1])
    gradient[1:] += 200 * valley
    gradient[-1] += 2 * x[-1]
    return gradient


# smooth: for numbers near 1. unscaled: for positive numbers of any size, as they are.
# kinked: (function, gradient, where the kink is). edged: (..., the edge, the side that is inside).
TUNING = {
    "smooth": {
        "square": each(np.square, lambda x: 2 * x),
        "sin": each(np.sin, np.cos),
        "exp": each(np.exp, np.exp),
        "tanh": each(np.tanh, lambda x: 1 - np.tanh(x) ** 2),
        "logistic": each(logistic, lambda x: logistic(x) * (1 - logistic(x))),
        "gaussian": each(lambda x: np.exp(-x * x), lambda x: -2 * x * np.exp(-x * x)),
        "logsumexp": (lambda x: np.log(np.sum(np.exp(x))), softmax),
        "norm": (np.linalg.norm, lambda x: x / np.linalg.norm(x)),
        "product": (np.prod, lambda x: np.prod(x) / x),
        "rosenbrock": (rosenbrock, rosenbrock_gradient),
    },
    "unscaled": {
        "cube": each(lambda x: x**3, lambda x: 3 * x**2),
        "log": each(np.log, lambda x: 1 / x),
        "sqrt": each(np.sqrt, lambda x: 0.5 / np.sqrt(x)),
        "reciprocal": each(lambda x: 1 / x, lambda x: -1 / x**2),
        "sin": each(np.sin, np.cos),
        "log(1 + x)": each(lambda x: np.log(1 + x), lambda x: 1 / (1 + x)),
        "x log x": each(lambda x: x * np.log(x), lambda x: np.log(x) + 1),
    },
    "kinked": {
        "abs": (*each(np.abs, np.sign), 0.0),
        "relu": (*each(lambda x: np.maximum(x, 0), lambda x: 1.0 * (x > 0)), 0.0),
        "hinge": (*each(lambda x: np.maximum(1 - x, 0) + x * x, lambda x: 2 * x - (x < 1)), 1.0),
        "clip": (*each(lambda x: np.clip(x, -3, 3), lambda x: 1.0 * (abs(x) <= 3)), 3.0),
        "x + floor": (*each(lambda x: x + np.floor(x), np.ones_like), 2.0),
    },
    "edged": {
        "sqrt": (*each(np.sqrt, lambda x: 0.5 / np.sqrt(x)), 0.0, 1),
        "x^1.5 + x": (*each(lambda x: x**1.5 + x, lambda x: 1.5 * np.sqrt(x) + 1), 0.0, 1),
        "arcsin": (*each(np.arcsin, lambda x: 1 / np.sqrt((1 - x) * (1 + x))), 1.0, -1),
        "log(1 - x)": (*each(lambda x: np.log(1 - x), lambda x: 1 / (x - 1)), 1.0, -1),
    },
}
MATRIX = np.cos(np.arange(48.0) ** 2).reshape(8, 6)


def margins(x):
    return MATRIX[:, : x.size].astype(x.dtype) @ x


def through_margins(f, df):
    """A sum over the rows of a fixed linear map."""
    return (
        lambda x: np.sum(f(margins(x))),
        lambda x: df(margins(x)) @ MATRIX[:, : x.size].astype(x.dtype),
    )


def entropy_gradient(x):
    p = softmax(x)
    return x - p * (np.log(p) - p @ np.log(p))


HELD_OUT = {
    "smooth": {
        "logistic loss": through_margins(lambda z: np.log1p(np.exp(z)), logistic),
        "cauchy loss": through_margins(lambda z: np.log(1 + z * z), lambda z: 2 * z / (1 + z * z)),
        "entropy": (lambda x: x @ x / 2 - softmax(x) @ np.log(softmax(x)), entropy_gradient),
        "log det": (
            lambda x: np.linalg.slogdet(np.eye(x.size) + np.outer(x, x)).logabsdet,
            lambda x: 2 * x / (1 + x @ x),
        ),
        "rastrigin": each(
            lambda x: x * x + 10 - 10 * np.cos(2 * np.pi * x),
            lambda x: 2 * x + 20 * np.pi * np.sin(2 * np.pi * x),
        ),
        "partial sums": (
            lambda x: np.sum(np.cumsum(x) ** 4),
            lambda x: np.cumsum(4 * np.cumsum(x)[::-1] ** 3)[::-1],
        ),
        "arcsinh": each(np.arcsinh, lambda x: 1 / np.hypot(x, 1)),
        "swish": each(lambda x: x * logistic(x), lambda x: logistic(x) * (1 + x * logistic(-x))),
    },
    "unscaled": {
        "x^-2.5": each(lambda x: x**-2.5, lambda x: -2.5 * x**-3.5),
        "cbrt": each(np.cbrt, lambda x: np.cbrt(x) / x / 3),
        "x / (1 + x)": each(lambda x: x / (1 + x), lambda x: 1 / (1 + x) ** 2),
        "sin log": each(lambda x: np.sin(np.log(x)), lambda x: np.cos(np.log(x)) / x),
        "sqrt(1 + x) - 1": each(lambda x: np.sqrt(1 + x) - 1, lambda x: 0.5 / np.sqrt(1 + x)),
        "geometric mean": (
            lambda x: np.exp(np.log(x).mean()),
            lambda x: np.exp(np.log(x).mean()) / x / x.size,
        ),
    },
    "kinked": {
        "leaky relu": (
            *each(lambda x: np.maximum(x, x / 100), lambda x: np.where(x > 0, 1, 0.01)),
            0.0,
        ),
        "huber": (
            *each(lambda x: np.where(x < 1, x * x / 2, x - 0.5), lambda x: np.minimum(x, 1)),
            1.0,
        ),
        "laplace": (*each(lambda x: np.exp(-abs(x)), lambda x: -np.sign(x) * np.exp(-abs(x))), 0.0),
        "sawtooth": (*each(lambda x: x % 1, np.ones_like), 4.0),
        "soft threshold": (
            *each(lambda x: x - np.clip(x, -2, 2), lambda x: 1.0 * (abs(x) > 2)),
            2.0,
        ),
    },
    "edged": {
        "arccosh": (*each(np.arccosh, lambda x: 1 / np.sqrt((x - 1) * (x + 1))), 1.0, 1),
        "logit": (*each(lambda x: np.log(x / (1 - x)), lambda x: 1 / (x * (1 - x))), 0.0, 1),
        "circle": (*each(lambda x: np.sqrt(1 - x * x), lambda x: -x / np.sqrt(1 - x * x)), 1.0, -1),
        "x^x": (*each(lambda x: x**x, lambda x: x**x * (np.log(x) + 1)), 0.0, 1),
    },
}

SMOOTH_GROUPS = ("ordinary", "rescaled", "extreme x", "float32")
GROUPS = (*SMOOTH_GROUPS, "kinks", "domain edges")
FAULTS = ("all off by 0.1%", "one off by 0.1%", "one off by 1% to 100%", "one sign", "zero", "NaN")


def right_case(families, group, rng):
    """A function, its right gradient, and a point of the kind that the group names."""
    kind = {"extreme x": "unscaled", "kinks": "kinked", "domain edges": "edged"}.get(
        group, "smooth"
    )
    name = str(rng.choice(list(families[kind])))
    f, df, *special = families[kind][name]
    x = rng.normal(size=rng.integers(1, 7))
    if group == "rescaled":
        width, height = 10 ** rng.uniform(-12, 12, 2)
        return Case(
            group, name, lambda x: height * f(x / width), lambda x: height / width * df(x / width),
            x * width,
        )  # fmt: skip
    if group == "extreme x":
        x = np.exp(x / 2) * 10 ** rng.uniform(-12, 12)
    elif group == "float32":
        x = x.astype(np.float32)
    elif special:
        # One element is on the special point, or within 1e-12 to 1e-3 of it.
        side = special[1] if kind == "edged" else rng.choice([-1, 1])
        x = special[0] + side * rng.uniform(0.05, 0.95, x.size)
        x[0] = special[0] + side * rng.choice([0, 10 ** rng.uniform(-12, -3)], p=[0.4, 0.6])
    return Case(group, name, f, df, x)


def faulty(case, fault, rng):
    """The case with this fault in its gradient, or None if it has nothing that could be spoilt."""
    right = case.gradient(case.x)
    candidates = np.flatnonzero(np.isfinite(right) & (right != 0))
    if not candidates.size:
        return None
    sign, factors = rng.choice([-1, 1]), np.ones(case.x.size, case.x.dtype)
    which = rng.choice(candidates) if fault.startswith("one") or fault == "NaN" else slice(None)
    factors[which] = {
        "one off by 1% to 100%": 1 + sign * 10 ** rng.uniform(-2, 0),
        "one sign": -1,
        "zero": 0,
        "NaN": np.nan,
    }.get(fault, 1 + sign * 1e-3)
    return case._replace(
        name=f"{case.name}: {fault}", gradient=lambda x: factors * case.gradient(x)
    )


@np.errstate(all="ignore")
def cases(families, count, seed):
    """`count` cases with right gradients, and as many with planted faults."""
    rng = np.random.default_rng(seed)
    right = [right_case(families, GROUPS[i % len(GROUPS)], rng) for i in range(count)]
    wrong = []
    while len(wrong) < count:
        fault, group = divmod(len(wrong), len(GROUPS))
        case = faulty(right_case(families, GROUPS[group], rng), FAULTS[fault % len(FAULTS)], rng)
        wrong += [case] * (case is not None)
    return right, wrong
