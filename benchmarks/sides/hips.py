"""HIPS autograd. Tall Jacobians use its forward mode, as its own `jacobian` would take minutes."""

from functools import partial

import autograd
import autograd.numpy as np

from benchmarks import workloads
from benchmarks.workloads import Case, called, first_losses


def train(network):
    x, y, layers = network.numbers()
    weights = [weight for (weight,) in layers]

    @autograd.value_and_grad
    def loss_and_grads(weights):
        out = x
        for weight in weights:
            out = 1 / (1 + np.exp(-out @ weight))
        return np.sum((out - y) ** 2) / 2

    def step():
        loss, grads = loss_and_grads(weights)
        for weight, grad in zip(weights, grads, strict=True):
            weight -= grad
        return loss

    return Case(step, first_losses(step))


def _forward_jacobian(function):
    def jacobian(parameters, data):
        push = autograd.make_jvp(function)(parameters, data)
        return np.stack([push(unit)[1] for unit in np.eye(len(parameters))], -1)

    return jacobian


def science(problem, derivative, size):
    function, *args = workloads.science(problem, derivative, size, np)
    transform = _forward_jacobian if derivative == "jacobian" else getattr(autograd, derivative)
    derived = transform(function)
    return called(derived, *args)


def operation(name, size):
    return called(autograd.grad(partial(workloads.OPERATIONS[name], np)), workloads.matrix(size))
