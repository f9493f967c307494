"""The deltas of a sigmoid network of any depth, derived by hand.

Each layer computes `z = a_previous @ W` and `a = σ(z)`, with one example in each row and weights of
shape (inputs, outputs). The error is `E = ½ Σ (y − out)²`, and a layer's delta is `δ = −∂E/∂z`.
"""

from collections.abc import Callable, Iterator, Sequence
from itertools import islice
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

Array = NDArray[Any]
Layers = Sequence[Array]  # One array for each layer, from the inputs' side to the outputs'.


class Step(NamedTuple):
    """One iteration: a forward pass, a backward pass, and the update that follows."""

    activations: Layers  # The inputs come first, so this is one longer than the others.
    deltas: Layers
    changes: Layers
    new_weights: Layers

    @property
    def output(self) -> Array:
        """What the network gave before this step's update."""
        return self.activations[-1]


@np.errstate(over="ignore")
def sigmoid(z: Array) -> Array:
    """The logistic function σ."""
    return np.asarray(1 / (1 + np.exp(-z)))


def sigmoid_slope(z: Array) -> Array:
    """σ′(z), which is a(1 − a) for the activation a = σ(z).

    >>> sigmoid_slope(np.zeros(1))
    array([0.25])
    """
    a = sigmoid(z)
    return np.asarray(a * (1 - a))


def forward(weights: Layers, inputs: Array, biases: Sequence[Any] | None = None) -> list[Array]:
    """The inputs, and then each layer's activations.

    >>> forward([np.zeros((2, 1))], np.ones((1, 2)))
    [array([[1., 1.]]), array([[0.5]])]
    """
    activations = [inputs]
    for w, bias in zip(weights, [0] * len(weights) if biases is None else biases, strict=True):
        activations.append(sigmoid(activations[-1] @ w + bias))
    return activations


def error(output: Array, targets: Array) -> float:
    """E, half the sum of the squared differences."""
    return float(np.sum((targets - output) ** 2) / 2)


def deltas(weights: Layers, activations: Layers, targets: Array) -> list[Array]:
    """Each layer's δ, by the chain rule.

    >>> weights = [np.zeros((2, 1))]
    >>> deltas(weights, forward(weights, np.ones((1, 2))), np.ones((1, 1)))
    [array([[0.125]])]
    """
    out = activations[-1]
    found = [(targets - out) * out * (1 - out)]
    for layer in range(len(weights) - 1, 0, -1):
        a = activations[layer]
        found.append((found[-1] @ weights[layer].mT) * a * (1 - a))
    return found[::-1]


def steps(
    weights: Layers,
    inputs: Array,
    targets: Array,
    rate: float,
    momentum: float = 0.0,
    biases: Sequence[Any] | None = None,
    rule: Callable[[Layers, Layers, Array], Layers] = deltas,
) -> Iterator[Step]:
    """Full-batch training without end: `ΔW = rate · a_previousᵀ @ δ + momentum · ΔW_previous`.

    `rule` gives the deltas. The biases stay fixed, and the arguments are not changed. Weights with
    a leading axis are that many networks, trained at once.

    >>> x, y = np.ones((1, 2)), np.ones((1, 1))
    >>> training = steps([np.zeros((2, 1))], x, y, rate=1.0)
    >>> next(step for step in training if error(step.output, y) < 0.01).output.round(2)
    array([[0.86]])
    """
    outputs = (len(inputs), weights[-1].shape[-1])
    if np.ndim(inputs) != 2 or np.shape(targets) != outputs:
        raise ValueError(
            f"Inputs and targets need one example in each row, but their shapes are "
            f"{np.shape(inputs)} and {np.shape(targets)}, for a network with {outputs[1]} outputs."
        )
    changes = [np.zeros_like(w) for w in weights]
    while True:
        activations = forward(weights, inputs, biases)
        found = rule(weights, activations, targets)
        changes = [
            rate * a.mT @ delta + momentum * previous
            for a, delta, previous in zip(activations[:-1], found, changes, strict=True)
        ]
        weights = [w + change for w, change in zip(weights, changes, strict=True)]
        yield Step(activations, found, changes, weights)


def weights_after(count: int, training: Iterator[Step]) -> Layers:
    """The weights after this many more steps of a training run."""
    return next(islice(training, count - 1, None)).new_weights
