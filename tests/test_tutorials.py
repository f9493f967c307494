"""The published numbers, and the engine against deltas derived by hand."""

from itertools import islice, pairwise

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays
from numpy.testing import assert_allclose

import tinygrad_bp as bp
from tinygrad_bp import Value, nn, optim
from tinygrad_bp.demo.networks import engine_steps, sigmoid_network
from tinygrad_bp.tutorials import textbook, walkthrough, xor


def assert_printed(numbers, printed):
    """Each number, rounded to as many decimals as were printed, gives the printed digits."""
    pairs = zip(np.ravel(numbers), printed.split(), strict=True)
    assert " ".join(f"{x:.{len(text.split('.')[1])}f}" for x, text in pairs) == printed


def walkthrough_in_the_engine():
    w = walkthrough
    return engine_steps(w.WEIGHTS, w.INPUTS, w.TARGETS, w.RATE, w.MOMENTUM)


RIGHT = [walkthrough.textbook_steps, walkthrough_in_the_engine]


@pytest.mark.parametrize("steps", [walkthrough.published_steps, *RIGHT])
def test_walkthrough_as_far_as_the_output_layer(steps):
    first = next(steps())
    assert_printed(first.activations[1], "0.6224593 0.4501660")
    assert_printed(first.output, "0.4643807")
    assert_printed(first.deltas[1], "0.1332253")
    assert_printed(first.changes[1], "0.03731729 0.02698807")
    assert_printed(first.new_weights[1], "0.09731729 -0.3730119")


def test_walkthrough_hidden_layer_as_published():
    first, second = islice(walkthrough.published_steps(), 2)
    assert_printed(first.changes[0], "0.005834304 -0.022362575 0.005834304 -0.022362575")
    assert_printed(first.new_weights[0].T, "0.4058343 0.1058343 -0.1223626 -0.1223626")
    assert_printed(second.output, "0.4742839")
    assert_printed(second.deltas[1], "0.1310814")


@pytest.mark.parametrize("steps", RIGHT)
def test_walkthrough_hidden_layer_by_the_chain_rule(steps):
    first, second = islice(steps(), 2)
    assert_printed(first.deltas[0], "0.001878506 -0.013190184")
    assert_printed(first.changes[0], "0.000845328 -0.005935583 0.000845328 -0.005935583")
    assert_printed(first.new_weights[0].T, "0.4008453 0.1008453 -0.1059356 -0.1059356")
    assert_printed(second.output, "0.4734731")
    assert_printed(second.deltas[1], "0.1312612")


def test_the_published_momentum_drives_every_weight_to_about_40():
    for w in textbook.weights_after(10, walkthrough.published_steps()):
        assert_allclose(w, 40.5, atol=0.6)


def test_xor_deltas_at_the_printed_first_outputs():
    out = np.array([[0.554772], [0.572816], [0.522067], [0.538946]])
    assert_printed(xor.TARGETS - out, "-0.554772 0.427184 0.477933 -0.538946")
    # The output delta depends on neither the weights nor the hidden activations.
    given = xor.initial_weights(0), [xor.INPUTS, np.zeros((4, 4)), out], xor.TARGETS
    assert_printed(xor.published_deltas(*given)[1], "-0.1285460 0.0984933 0.1116979 -0.1254074")
    right = "-0.1370287 0.1045310 0.1192505 -0.1339190"
    assert_printed(textbook.deltas(*given)[1], right)
    z = Value(np.log(out / (1 - out)))
    nn.squared_error(bp.sigmoid(z), xor.TARGETS).backward()
    assert_printed(-z.grad, right)


def xor_errors_by_seed(steps):
    """The worst error for each of 20 seeds, with the third input 1 and with it 0."""
    stacked = [np.stack(w) for w in zip(*map(xor.initial_weights, range(20)), strict=True)]
    weights = textbook.weights_after(10_000, steps(stacked))
    outputs = [textbook.forward(weights, xor.INPUTS * [1, 1, third])[-1] for third in (1, 0)]
    return np.abs(outputs - xor.TARGETS).max(axis=(2, 3))


def test_xor_over_twenty_seeds_as_published():
    trained, third_input_zero = xor_errors_by_seed(xor.published_steps)
    assert (sum(trained < 0.1), sum(third_input_zero < 0.5)) == (18, 11)


def test_xor_over_twenty_seeds_by_the_chain_rule():
    trained, third_input_zero = xor_errors_by_seed(xor.textbook_steps)
    assert (sum(trained < 0.1), sum(third_input_zero < 0.5)) == (20, 2)
    assert_printed(trained.max(), "0.015")


class TestMazur:
    """Matt Mazur, *A Step by Step Backpropagation Example*."""

    x, y = np.array([[0.05, 0.10]]), np.array([[0.01, 0.99]])
    weights = (np.array([[0.15, 0.25], [0.20, 0.30]]), np.array([[0.40, 0.50], [0.45, 0.55]]))
    biases = (0.35, 0.60)

    def check(self, error, weights):
        assert_printed([error, *(w[0, 0] for w in weights)], "0.298371109 0.149780716 0.35891648")

    def test_by_hand(self):
        step = next(textbook.steps(self.weights, self.x, self.y, 0.5, biases=self.biases))
        self.check(textbook.error(step.output, self.y), step.new_weights)

    def test_in_the_engine(self):
        model = mlp(self.weights, self.biases)
        loss = nn.squared_error(model(self.x), self.y)
        loss.backward()
        optim.SGD([layer.weight for layer in model.layers], lr=0.5).step()
        self.check(loss.data, [layer.weight.data for layer in model.layers])


def test_baydin():
    a, b = Value(2), Value(5)
    y = np.log(a) + a * b - np.sin(b)
    y.backward()
    assert_printed([y.data, a.grad, b.grad], "11.652 5.500 1.716")


def mlp(weights, biases, activation="sigmoid"):
    widths = [w.shape[1] for w in weights]
    model = nn.MLP(len(weights[0]), widths, activation=activation, output=activation)
    for layer, w, bias in zip(model.layers, weights, biases, strict=True):
        layer.weight.data, layer.bias.data = w, bias
    return model


@st.composite
def problems(draw):
    """Weights, biases, inputs and targets, for 1 to 6 layers of 1 to 7 units."""

    def array(shape, low, high):
        # Hypothesis favours zeros and repeats, which hide mistakes; so also draw generic numbers.
        generic = st.integers(0).map(lambda s: np.random.default_rng(s).uniform(low, high, shape))
        return draw(generic | arrays(float, shape, elements=st.floats(low, high)))

    sizes, batch = (
        draw(st.lists(st.integers(1, 7), min_size=2, max_size=7)),
        draw(st.integers(1, 8)),
    )
    weights = [array(shape, -4, 4) for shape in pairwise(sizes)]
    biases = [array((size,), -2, 2) for size in sizes[1:]]
    return weights, biases, array((batch, sizes[0]), -3, 3), array((batch, sizes[-1]), 0, 1)


def assert_within_1e_12(found, expected):
    for one, other in zip(found, expected, strict=True):
        assert_allclose(one, other, rtol=0, atol=1e-12, strict=True)


@given(problems())
def test_engine_gradients_are_the_textbook_deltas_at_every_layer(problem):
    weights, biases, x, y = problem
    sums = []

    def sigmoid_that_keeps_its_input(z):
        sums.append(z)
        return bp.sigmoid(z)

    model = mlp(weights, biases, sigmoid_that_keeps_its_input)
    nn.squared_error(model(x), y).backward()

    step = next(textbook.steps(weights, x, y, rate=1.0, biases=biases))
    assert_within_1e_12([-z.grad for z in sums], step.deltas)
    assert_within_1e_12([-layer.weight.grad for layer in model.layers], step.changes)
    assert_within_1e_12(
        [-layer.bias.grad for layer in model.layers], [d.sum(0) for d in step.deltas]
    )


@pytest.mark.parametrize("sizes", [(2, 1), (2, 2, 1), (3, 4, 1), (4, 5, 3, 6, 2)])
@pytest.mark.parametrize(("rate", "momentum"), [(0.45, 0.9), (1.0, 0.5), (1.0, 0.0)])
def test_equal_weights_after_100_momentum_steps(sizes, rate, momentum):
    rng = np.random.default_rng(0)
    weights = [rng.uniform(-1, 1, shape) for shape in pairwise(sizes)]
    x, y = rng.normal(size=(5, sizes[0])), rng.random((5, sizes[-1]))
    model = sigmoid_network(weights)
    optimizer = optim.SGD(model.parameters(), lr=rate, momentum=momentum)
    for _ in range(100):
        optimizer.zero_grad()
        nn.squared_error(model(x), y).backward()
        optimizer.step()
    by_hand = textbook.weights_after(100, textbook.steps(weights, x, y, rate, momentum))
    assert_within_1e_12([layer.weight.data for layer in model.layers], by_hand)
    assert not np.allclose(by_hand[0], weights[0], atol=0.01)


def test_targets_that_would_broadcast_are_refused():
    with pytest.raises(ValueError, match=r"\(4, 3\) and \(4,\)"):
        next(textbook.steps(xor.initial_weights(0), xor.INPUTS, xor.TARGETS.ravel(), 1.0))
