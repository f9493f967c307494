"""tinygrad_bp. A `mode` is "eager", "jit" or "repeat"."""

import tempfile
from functools import partial
from itertools import pairwise
from pathlib import Path

import numpy as np

import tinygrad_bp as bp
from benchmarks import workloads
from benchmarks.workloads import Case, called, first_losses
from examples.mnist import build_cnn
from tinygrad_bp import Value, nn, optim


def _in_mode(mode, function):
    return function if mode == "eager" else bp.jit(function)


def _model(network):
    x, y, layers = network.numbers()
    kinds = ("sigmoid", "sigmoid", False) if network.is_xor else ("relu", None, True)
    model = nn.MLP(network.sizes[0], network.sizes[1:], *kinds, dtype=network.dtype)
    for layer, numbers in zip(model.layers, layers, strict=True):
        layer.weight.data = numbers[0]
    return model, x, y


def _training(model, opt, loss_of, x, y, mode):
    def step(x, y):
        opt.zero_grad()
        loss = loss_of(model(x), y)
        loss.backward()
        opt.step()
        return loss

    step = _in_mode(mode, step)
    if mode == "repeat":
        run = partial(step.repeat, 10_000, x, y)
        return Case(run, lambda: run().item(), 10_000)
    return Case(lambda: step(x, y), first_losses(lambda: step(x, y)))


def train(network, mode):
    model, x, y = _model(network)
    if network.is_xor:
        return _training(model, optim.SGD(model.parameters(), 1.0), nn.squared_error, x, y, mode)
    return _training(model, optim.Adam(model.parameters()), nn.cross_entropy, x, y, mode)


def cnn(mode):
    x, y, weights = workloads.images()
    model = build_cnn()
    for parameter, numbers in zip(model.parameters(), weights, strict=True):
        parameter.data = numbers.T if numbers.ndim == 2 else numbers
    return _training(model, optim.Adam(model.parameters()), nn.cross_entropy, x, y, mode)


def scalar(batch, mode):
    return workloads.scalar_case(Value, batch, partial(_in_mode, mode))


def science(problem, derivative, size, mode):
    function, *args = workloads.science(problem, derivative, size)
    return called(_in_mode(mode, getattr(bp, derivative)(function)), *args)


def rnn(length, mode):
    function, *args = workloads.rnn(length)
    return called(_in_mode(mode, bp.grad(function)), *args)


def operation(name, size, mode):
    function = bp.grad(partial(workloads.OPERATIONS[name], np))
    return called(_in_mode(mode, function), workloads.matrix(size))


def per_example(size, mode):
    function = bp.vmap(bp.grad(lambda w, x: np.sum(np.tanh(x @ w) ** 2)), in_axes=(None, 0))
    return called(_in_mode(mode, function), workloads.matrix(size) / size, workloads.matrix(size))


def fit(mode):
    x, y, test_x, test_y = workloads.mnist()
    model = nn.MLP(784, [128, 10], dtype=np.float32, rng=0)
    run = partial(
        bp.fit, model, x, y, nn.cross_entropy, epochs=8, batch_size=64, rng=0, progress=False
    )
    return Case(run, lambda: np.mean(model(test_x).data.argmax(1) == test_y))


def checkpoint(network, mode):
    model, _, _ = _model(network)
    folder = tempfile.TemporaryDirectory()

    def run():
        bp.save(Path(folder.name, "model"), model)
        bp.load(Path(folder.name, "model"), model)
        return model.layers[0].weight

    return Case(run, lambda: run().data)


def check(size, mode):
    function = partial(workloads.OPERATIONS["elementwise"], np)
    return called(
        lambda x: bp.check_gradient(function, x).verdict == "pass", workloads.matrix(size)
    )


def picture(how, batch, mode):
    loss = scalar(batch, "eager").run()
    show = {"draw": lambda: bp.draw(loss).pipe("svg"), "explain": lambda: str(bp.explain(loss))}
    return Case(show[how], lambda: 0)


def chain(length, mode):
    def run():
        y = x = Value(1.0)
        for _ in range(length):
            y = y * 1.0000001
        y.backward()
        return x.grad / y.data

    return called(run)


def element_reads(length, mode):
    return called(bp.grad(lambda x: sum(a * b for a, b in pairwise(x))), np.ones(length))
