"""Fully connected layers."""

from itertools import pairwise
from typing import Any

import numpy as np

from tinygrad_bp.engine import Value
from tinygrad_bp.functions.activations import relu, sigmoid
from tinygrad_bp.functions.dispatch import array_of
from tinygrad_bp.nn.module import Module

ACTIVATIONS: dict[str, Any] = {
    "sigmoid": sigmoid,
    "tanh": np.tanh,
    "arctan": np.arctan,
    "relu": relu,
}


class Linear(Module):
    """`y = x @ weight + bias`."""

    def __init__(
        self, inputs: int, outputs: int, bias: bool = True, dtype: Any = np.float64, rng: Any = None
    ) -> None:
        limit = np.sqrt(6 / (inputs + outputs))
        weights = np.random.default_rng(rng).uniform(-limit, limit, (inputs, outputs))
        self.weight = Value(weights.astype(dtype))
        self.bias = Value(np.zeros(outputs, dtype)) if bias else None

    def forward(self, x: Any) -> Any:
        x = array_of(x, "Linear")
        if x.dtype != self.weight.dtype:
            x = x.astype(self.weight.dtype)
        y = x @ self.weight
        return y if self.bias is None else y + self.bias


class MLP(Module):
    """A multilayer perceptron."""

    def __init__(
        self,
        inputs: int,
        widths: Any,
        activation: Any = "relu",
        output: Any = None,
        bias: bool = True,
        dtype: Any = np.float64,
        rng: Any = None,
    ) -> None:
        rng = np.random.default_rng(rng)
        self.layers = [Linear(m, n, bias, dtype, rng) for m, n in pairwise([inputs, *widths])]
        self.activation = ACTIVATIONS.get(activation, activation)
        self.output = ACTIVATIONS.get(output, output)

    def forward(self, x: Any) -> Any:
        for layer in self.layers[:-1]:
            x = self.activation(layer(x))
        x = self.layers[-1](x)
        return self.output(x) if self.output else x
