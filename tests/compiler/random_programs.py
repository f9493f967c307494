"""Random training steps, run eagerly, as NumPy source and as native code, which must all agree.

For a long search: python tests/compiler/random_programs.py MINUTES [FIRST_SEED]
"""

import sys
import time
import warnings
from collections import Counter

import numpy as np

import tinygrad_bp as bp
from tinygrad_bp import Value, optim

LENGTHS = [1, 1, 2, 3, 4, 5, 7, 8, 9, 16, 17, 33, 70]
TOLERANCE = {"float64": 1e-9, "float32": 1e-4}
UNARY = [
    *(np.negative, np.abs, np.sin, np.cos, np.tanh, np.arctan, np.sqrt, np.log, np.log1p),
    *(np.exp, np.expm1, np.square, np.sinh, np.arcsinh, np.copy),
    *(bp.sigmoid, bp.relu, bp.softplus, bp.gelu, bp.softmax, bp.log_softmax, bp.logsumexp),
    *(lambda x: x**3, lambda x: x**-1, lambda x: x**0.5, lambda x: x**1.7, lambda x: 2**x),
    *(lambda x: 1 - x, lambda x: x / 3, lambda x: x * 1, lambda x: x.T, lambda x: x.ravel()),
    *(lambda x: np.where(x > 0, np.sqrt(x), 0), lambda x: np.clip(x, -0.5, 0.7)),
    *(lambda x: x * (x > 0.1), lambda x: np.where(np.isfinite(x), x, 1.5)),
    *(lambda x: x.astype(np.float64), lambda x: np.nanmean(x), lambda x: np.var(x)),
    lambda x: bp.grad(lambda y: np.sum(np.tanh(y) * y))(x),
    lambda x: np.linalg.cholesky(dominant(x)),
    lambda x: np.linalg.inv(dominant(x)[::-1]),
    lambda x: bp.vmap(lambda row: row * np.sum(np.sin(row)))(x),
]
BINARY = [
    *(np.add, np.subtract, np.multiply, np.multiply, np.divide, np.maximum, np.minimum),
    *(np.logaddexp, np.matmul, np.matmul, np.hypot),
    *(lambda x, y: x @ y.T, lambda x, y: x.T @ y, lambda x, y: np.where(x > y, x, 2 * y)),
    *(lambda x, y: np.stack([x, y], -1), lambda x, y: np.concatenate([x, y, x], -1)),
    lambda x, y: np.linalg.solve(dominant(x), y),
    lambda x, y: np.stack([x.sum(), y.mean()]) * 0.5,
    lambda x, y: np.where((x > 0) & ~(y > 0.5), x, y),
]


def dominant(x):
    """Positive definite matrices, whatever `x` holds."""
    bounded = np.tanh(np.where(np.isfinite(x), x, 0.5))
    if bounded.ndim < 2 or bounded.size * bounded.shape[-2] > 1_000_000:
        raise ValueError("no matrix of a fitting size")
    return bounded @ bounded.mT / x.shape[-1] + np.eye(x.shape[-2], dtype=x.dtype)


def random_operation(rng, pool):
    """A function of (pool, run-time indices). It may not fit the pool's shapes."""
    i, j = len(pool) - 1 - min(rng.geometric(0.4) - 1, len(pool) - 1), rng.integers(len(pool))
    shape = np.shape(pool[i])
    axis = int(rng.integers(max(len(shape), 1)))
    axes = tuple(a for a in range(len(shape)) if rng.random() < 0.5)
    keepdims = bool(rng.integers(2))
    parts = [slice(None), slice(None, None, -1), slice(1, None), slice(None, None, 2), 0, -1]
    key = tuple(parts[rng.integers(len(parts))] for _ in shape)
    order, picks = rng.permutation(len(shape)), rng.integers(-1, 1, 3)
    unary, binary = UNARY[rng.integers(len(UNARY))], BINARY[rng.integers(len(BINARY))]
    reduce = [np.sum, np.mean, np.max, np.min][rng.integers(4)]
    choices = [
        *[lambda p, n: unary(p[i])] * 4,
        *[lambda p, n: binary(p[i], p[j])] * 9,
        lambda p, n: reduce(p[i], axis=axes, keepdims=keepdims),
        lambda p, n: p[i][key],
        lambda p, n: p[i][..., None],
        lambda p, n: np.transpose(p[i], order),
        lambda p, n: np.take(p[i], picks, axis=axis),
        lambda p, n: np.take(p[i], n % shape[axis] - 1, axis=axis),
        lambda p, n: np.cumsum(p[i], axis=axis),
    ]
    return choices[rng.integers(len(choices))]


class Case:
    """Parameters, an optimizer, and a step that uses them. Equal seeds give equal cases."""

    def __init__(self, seed, nudge=0):
        rng = self.rng = np.random.default_rng(seed)
        self.nudges, self.nudged = np.random.default_rng(nudge), nudge > 0
        self.dtype = np.dtype(rng.choice(["float64", "float32"]))
        self.lengths = [int(n) for n in rng.choice(LENGTHS + [150, 300, 601] * (seed % 8 == 0), 3)]
        self.specials = rng.random() < 0.25
        self.parameters = [Value(self.numbers(self.shape())) for _ in range(3)]
        self.optimizer = [
            optim.SGD(self.parameters, 0.01),
            optim.SGD(self.parameters, 0.01, momentum=0.9),
            optim.Adam(self.parameters, 0.01, eps=0.1),
        ][rng.integers(3)]
        self.settings = {"scale": 0.5, "zeroes": rng.random() < 0.8}
        self.captured = self.numbers(self.shape())
        self.argument_shape = self.shape()
        self.operations = []
        x, indices, number = self.arguments()
        pool = self.first_pool(x, number)
        for _ in range(rng.integers(3, 40)):
            operation = random_operation(rng, pool)
            try:
                result = operation(pool, indices)
            except (ValueError, IndexError, TypeError):
                continue
            if np.size(result) <= 100_000 and np.ndim(result) <= 4:
                pool.append(result)
                self.operations.append(operation)

    def shape(self):
        shape = tuple(
            int(n) for n in self.rng.choice(self.lengths, self.rng.choice([0, 1, 2, 2, 2, 3]))
        )
        return shape if np.prod(shape) <= 100_000 else shape[1:]

    def numbers(self, shape):
        rounding = 4 * float(np.finfo(self.dtype).eps) * self.nudged
        x = self.rng.normal(size=shape) * (1 + rounding * self.nudges.normal(size=shape))
        if self.specials:
            special = self.rng.choice([np.nan, np.inf, -np.inf, 0.0], shape)
            x = np.where(self.rng.random(shape) < 0.03, special, x)
        return np.asarray(x, self.dtype)

    def arguments(self):
        x = self.numbers(self.argument_shape)
        layouts = [x, np.array(x, order="F"), np.stack([x, x], -1)[..., 0]]
        return layouts[self.rng.integers(3)], self.rng.integers(0, 500, (2, 3)), self.rng.normal()

    def first_pool(self, x, number):
        return [x * number, self.captured * self.settings["scale"] + number, *self.parameters]

    def step(self, x, indices, number):
        if self.settings["zeroes"]:
            self.optimizer.zero_grad()
        pool = self.first_pool(x, number)
        for operation in self.operations:
            pool.append(operation(pool, indices))
        loss = (
            sum(np.mean(np.tanh(y)) for y in pool[-3:] if np.size(y)) + 0 * self.parameters[0].sum()
        )
        loss.backward()
        self.optimizer.step()
        return loss, pool[-1], pool[len(pool) // 2]

    def change(self):
        """One of the things that programs do between steps."""
        kind, p = self.rng.integers(8), self.parameters[self.rng.integers(3)]
        if kind == 0:
            self.optimizer.lr *= 0.5
        elif kind == 1:
            p.data = self.numbers(p.shape)
        elif kind == 2 and p.ndim:
            p.data[0] = 0.25
        elif kind == 3:
            self.settings["scale"] += 0.25
        elif kind == 4:
            self.captured *= 0.5
        elif kind == 5:
            p.zero_grad()

    def history(self, wrap):
        step, seen = wrap(self.step), []
        for _ in range(3):
            results = step(*self.arguments())
            seen += [np.array(x.data if isinstance(x, Value) else x) for x in results]
            if self.rng.random() < 0.5:
                seen += [np.array(x) for p in self.parameters for x in (p.data, p.grad)]
            self.change()
        return seen + [np.array(x) for p in self.parameters for x in (p.data, p.grad)]


def difference(expected, actual, tolerance):
    """Words for the first disagreement, or None."""
    for number, (x, y) in enumerate(zip(expected, actual, strict=True)):
        if (x.shape, x.dtype) != (y.shape, y.dtype):
            return f"result {number}: {x.dtype}{x.shape} against {y.dtype}{y.shape}"
        scale = np.max(np.abs(x[np.isfinite(x)]), initial=1)
        close = np.isclose(y, x, rtol=0, atol=tolerance * scale, equal_nan=True)
        if not close.all():
            return f"result {number}: {x[~close][:3]} against {y[~close][:3]}"
    return None


def compare(seed):
    """The verdict. A case is ill-conditioned if rounding its inputs moves eager results as far."""
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        case = Case(seed)
        tolerance, expected = TOLERANCE[case.dtype.name], case.history(lambda f: f)
        for native in (False, True):
            actual = Case(seed).history(lambda f: bp.jit(f, native=native))  # noqa: B023
            if problem := difference(expected, actual, tolerance):
                # Several, since a comparison that rounding decides goes either way.
                nudged = (Case(seed, nudge).history(lambda f: f) for nudge in range(1, 9))
                moved = any(difference(expected, other, tolerance) for other in nudged)
                assert moved, f"seed {seed}, {native=}: {problem}"
                return "ill-conditioned"
    return "agree"


if __name__ == "__main__":
    deadline, seed = (
        time.monotonic() + 60 * float(sys.argv[1]),
        int(sys.argv[2] if sys.argv[2:] else 0),
    )
    verdicts = Counter()
    while time.monotonic() < deadline:
        try:
            verdicts[compare(seed)] += 1
        except Exception as error:
            verdicts["failed"] += 1
            print(f"seed {seed}: {type(error).__name__}: {error}"[:300], flush=True)
        seed += 1
    print(dict(verdicts))
    sys.exit(verdicts["failed"] > 0)
