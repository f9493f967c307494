"""Code written for micrograd runs on Value."""

import random

import pytest

from tinygrad_bp import Value


def test_the_expression_in_micrograds_readme():
    # The expression and its three printed numbers are from Andrej Karpathy's micrograd (MIT).
    a, b = Value(-4.0), Value(2.0)
    c, d = a + b, a * b + b**3
    c += c + 1
    c += 1 + c + (-a)
    d += d * 2 + (b + a).relu()
    d += 3 * d + (b - a).relu()
    f = (c - d) ** 2
    g = f / 2.0
    g += 10.0 / f
    g.backward()
    assert f"{g.data:.4f} {a.grad:.4f} {b.grad:.4f}" == "24.7041 138.8338 645.5773"


def test_a_network_of_scalars_learns_xor():
    draw = random.Random(0).uniform
    hidden = [[Value(draw(-1, 1)) for _ in range(3)] for _ in range(4)]
    last = [Value(draw(-1, 1)) for _ in range(5)]
    parameters = [p for neuron in (*hidden, last) for p in neuron]
    examples = {(0, 0): -1, (0, 1): 1, (1, 0): 1, (1, 1): -1}

    def fire(neuron, inputs):
        bias, *weights = neuron
        return sum((w * x for w, x in zip(weights, inputs, strict=True)), bias)

    def predict(inputs):
        return fire(last, [fire(neuron, inputs).tanh() for neuron in hidden])

    for _ in range(400):
        loss = sum((predict(inputs) - target) ** 2 for inputs, target in examples.items())
        for p in parameters:
            p.grad = 0
        loss.backward()
        for p in parameters:
            p.data -= 0.05 * p.grad

    assert [predict(inputs).data for inputs in examples] == pytest.approx([-1, 1, 1, -1], abs=0.01)
    assert {type(p.data) for p in parameters} == {float}
