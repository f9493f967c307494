"""PyTorch, with its fused Adam."""

import tempfile
from functools import partial
from pathlib import Path

import numpy as np
import torch
from torch.nn import functional

from benchmarks import workloads
from benchmarks.workloads import Case, called, first_losses


def _leaf(array):
    return torch.tensor(array, requires_grad=True)


def _training(opt, loss_of):
    def step():
        opt.zero_grad()
        loss = loss_of()
        loss.backward()
        opt.step()
        return loss

    return Case(step, first_losses(step))


def train(network):
    x, y, layers = network.numbers()
    x, y = torch.tensor(x), torch.tensor(y)
    layers = [[_leaf(array) for array in layer] for layer in layers]
    parameters = [p for layer in layers for p in layer]

    def squared_error():
        out = torch.sigmoid(torch.sigmoid(x @ parameters[0]) @ parameters[1])
        return functional.mse_loss(out, y, reduction="sum") / 2

    def cross_entropy():
        h = x
        for weight, bias in layers[:-1]:
            h = torch.addmm(bias, h, weight).relu()
        return functional.cross_entropy(torch.addmm(layers[-1][1], h, layers[-1][0]), y)

    if network.is_xor:
        return _training(torch.optim.SGD(parameters, 1.0), squared_error)
    return _training(torch.optim.Adam(parameters, fused=True), cross_entropy)


def cnn():
    x, y, weights = workloads.images()
    x, y, weights = torch.tensor(x), torch.tensor(y), [_leaf(w) for w in weights]

    def loss():
        h = x
        for i in (0, 2):
            h = functional.max_pool2d(functional.conv2d(h, *weights[i : i + 2]), 2).relu()
        return functional.cross_entropy(functional.linear(h.flatten(1), *weights[4:]), y)

    return _training(torch.optim.Adam(weights, fused=True), loss)


def fit():
    x, y, test_x, test_y = map(torch.tensor, workloads.mnist())
    torch.manual_seed(0)
    model = torch.nn.Sequential(
        torch.nn.Linear(784, 128), torch.nn.ReLU(), torch.nn.Linear(128, 10)
    )
    opt = torch.optim.Adam(model.parameters(), fused=True)

    def run():
        for _ in range(8):
            for rows in torch.randperm(len(x)).split(64):
                opt.zero_grad()
                functional.cross_entropy(model(x[rows]), y[rows]).backward()
                opt.step()

    return Case(run, lambda: (model(test_x).argmax(1) == test_y).float().mean().item())


def checkpoint(network):
    state = dict(enumerate(torch.tensor(x) for layer in network.numbers()[2] for x in layer))
    folder = tempfile.TemporaryDirectory()

    def run():
        torch.save(state, Path(folder.name, "model"))
        for key, loaded in torch.load(Path(folder.name, "model")).items():
            state[key].copy_(loaded)
        return state[0]

    return called(run)


def check(size):
    function = partial(workloads.OPERATIONS["elementwise"], torch)
    x = _leaf(workloads.matrix(size))
    return called(lambda: np.float64(torch.autograd.gradcheck(function, x, fast_mode=size > 30)))
