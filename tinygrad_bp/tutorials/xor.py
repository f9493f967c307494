"""XOR on a 3-4-1 network, after Tetyana Loskutova, *Backpropagation Algorithm* (Wolfram, 2017)."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from tinygrad_bp.tutorials import textbook
from tinygrad_bp.tutorials.textbook import Array, Layers, Step, sigmoid_slope

# The third column is always 1, and acts as a bias.
INPUTS = np.array([[0.0, 0, 1], [0, 1, 1], [1, 0, 1], [1, 1, 1]])
TARGETS = np.array([[0.0], [1], [1], [0]])
RATE = 1.0
ITERATIONS = 10_000


def initial_weights(rng: Any = None) -> list[Array]:
    """Weights uniform on (−1, 1). The tutorial does not print the ones that it drew."""
    rng = np.random.default_rng(rng)
    return [rng.uniform(-1, 1, (3, 4)), rng.uniform(-1, 1, (4, 1))]


def published_deltas(weights: Layers, activations: Layers, targets: Array) -> list[Array]:
    """The tutorial's deltas. Its slip: σ′ is taken at each activation, and not at z."""
    _, hidden, out = activations
    output_delta = (targets - out) * sigmoid_slope(out)
    hidden_delta = (output_delta @ weights[1].mT) * sigmoid_slope(hidden)
    return [hidden_delta, output_delta]


def published_steps(weights: Layers) -> Iterator[Step]:
    """Training as published. Only the deltas differ from the textbook.

    >>> weights = textbook.weights_after(ITERATIONS, published_steps(initial_weights(rng=0)))
    >>> textbook.forward(weights, INPUTS)[-1].round().T
    array([[0., 1., 1., 0.]])
    """
    return textbook.steps(weights, INPUTS, TARGETS, RATE, rule=published_deltas)


def textbook_steps(weights: Layers) -> Iterator[Step]:
    """The same training by the chain rule."""
    return textbook.steps(weights, INPUTS, TARGETS, RATE)
