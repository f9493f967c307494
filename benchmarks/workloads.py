"""The numbers that every side starts from."""

import importlib
import os
import types
from collections.abc import Callable
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np


class Case(NamedTuple):
    """`run` is timed. Before that, `check` gives numbers on which all sides must agree."""

    run: Callable[[], Any]
    check: Callable[[], Any]
    calls: int = 1  # How many steps one run takes.


class Network(NamedTuple):
    """Sigmoids with squared error and SGD if `is_xor`; else ReLU, cross-entropy and Adam."""

    sizes: tuple[int, ...]
    batch: int
    dtype: str = "float32"
    is_xor: bool = False

    def numbers(self):
        """The inputs, the targets, and each layer's [weight] or [weight, bias]."""
        rng = np.random.default_rng(0)
        weights = [rng.uniform(-1, 1, shape).astype(self.dtype) for shape in pairwise(self.sizes)]
        if self.is_xor:
            x = np.array([[0.0, 0, 1], [0, 1, 1], [1, 0, 1], [1, 1, 1]])
            return x, np.array([[0.0], [1], [1], [0]]), [[w] for w in weights]
        x = rng.random((self.batch, self.sizes[0])).astype(self.dtype)
        layers = [[w / len(w) ** 0.5, np.zeros_like(w[0])] for w in weights]
        return x, rng.integers(self.sizes[-1], size=self.batch), layers


XOR = Network((3, 4, 1), 4, "float64", is_xor=True)
DIGITS = Network((64, 32, 10), 32)
MNIST = Network((784, 128, 10), 64)
WIDE = Network((784, 1024, 1024, 10), 256)


def first_losses(step):
    """A check for a training step: each loss depends on the update before it."""
    return lambda: [step().item() for _ in range(3)]


def scalar_network(batch):
    """Points, their classes, and for each layer a row of weights and bias per neuron."""
    rng = np.random.default_rng(0)
    layers = [rng.uniform(-1, 1, (n, m + 1)).tolist() for m, n in pairwise([2, 16, 16, 1])]
    return rng.normal(size=(batch, 2)).tolist(), [(-1.0) ** (i + 1) for i in range(batch)], layers


def hinge_loss(layers, points, classes, relu):
    """One operation per number, whatever kind of number they are."""
    total = 0.0
    for x, y in zip(points, classes, strict=True):
        for layer in layers:
            x = [sum((w * xi for w, xi in zip(row, x, strict=False)), row[-1]) for row in layer]
            x = x if layer is layers[-1] else [relu(xi) for xi in x]
        total = total + relu(1 - y * x[0])
    return total * (1 / len(points))


def scalar_case(kind, batch, wrap=lambda step: step):
    """The scalar workload for a class with micrograd's interface."""
    points, classes, numbers = scalar_network(batch)
    layers = [[[kind(w) for w in row] for row in layer] for layer in numbers]
    parameters = [w for layer in layers for row in layer for w in row]

    def step():
        for parameter in parameters:
            parameter.grad = 0.0
        loss = hinge_loss(layers, points, classes, kind.relu)
        loss.backward()
        return loss

    step = wrap(step)
    return Case(step, lambda: [step().data, *(parameter.grad for parameter in parameters)])


def science(problem, derivative, size, numpy=np):
    """An example's function of (parameters, data), using this `numpy`, with its two arguments."""
    example = importlib.import_module(f"examples.{problem}")
    scope = vars(example) | {"np": numpy}
    for name, function in vars(example).items():
        if isinstance(function, types.FunctionType) and function.__module__ == example.__name__:
            scope[name] = types.FunctionType(function.__code__, scope)

    covariance = scope.get("covariance")

    def weighted_covariance(parameters, data):
        return covariance(parameters, data[0]) @ data[1]

    vector = scope.get("residuals", weighted_covariance)
    function = vector if derivative == "jacobian" else scope["objective"]
    return function, example.START, example.make_data(size)


def mnist():
    """(x, y, test x, test y) from the file that MNIST names, or else made up, at the same size."""
    if path := os.environ.get("MNIST"):
        with np.load(path) as file:
            x, y = (np.concatenate([file[f"{v}_train"], file[f"{v}_test"]]) for v in "xy")
        x = x.reshape(-1, 784) / np.float32(255)
    else:
        rng = np.random.default_rng(0)
        y = rng.integers(10, size=70_000)
        x = np.float32(rng.random((70_000, 784)) < 0.2 + 0.05 * rng.normal(size=(10, 784))[y])
    return x[:60_000], y[:60_000].astype(np.int64), x[60_000:], y[60_000:]


def images():
    """A batch for the CNN, and the weights and biases of its three layers in PyTorch's layout."""
    rng = np.random.default_rng(0)
    shapes = [(16, 1, 5, 5), (16,), (32, 16, 5, 5), (32,), (10, 512), (10,)]
    weights = [np.float32(rng.normal(0, 0.05, shape)) for shape in shapes]
    return rng.random((64, 1, 28, 28), np.float32), rng.integers(10, size=64), weights


def rnn(length, numpy=np):
    """A loss over a sequence, as a Python loop, with its two arguments."""
    rng = np.random.default_rng(0)

    def loss(weight, inputs):
        state = numpy.tanh(inputs[0])
        for x in inputs[1:]:
            state = numpy.tanh(state @ weight + x)
        return numpy.sum(state**2)

    return loss, rng.normal(0, 0.1, (32, 32)), rng.normal(size=(length, 8, 32))


# Functions of a square matrix, for each side's own `np`.
OPERATIONS = {
    "elementwise": lambda np, x: np.sum(np.tanh(x) * np.exp(-(x**2)) + np.log1p(x * x)),
    "standardise": lambda np, x: np.sum(((x - np.mean(x, 0)) / np.std(x, 0)) ** 3),
    "einsum": lambda np, x: np.sum(np.einsum("ij,kj->ik", x, x) ** 2),
    "indexing": lambda np, x: np.sum((x[1:] - x[:-1])[np.arange(len(x)) // 2, ::2] ** 2),
    "solve": lambda np, x: np.sum(np.linalg.solve(x + len(x) * np.eye(len(x)), x[0]) ** 2),
}


def matrix(size):
    """The argument of an operation."""
    return np.random.default_rng(0).normal(size=(size, size))


def called(function, *args):
    """The case whose check is its own result."""
    return Case(lambda: function(*args), lambda: function(*args))
