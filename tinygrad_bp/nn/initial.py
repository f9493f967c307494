"""Activations by name, and the random weights that suit them."""

import math
from typing import Any

import numpy as np

from tinygrad_bp.engine import Value
from tinygrad_bp.errors import InputError
from tinygrad_bp.functions.activations import gelu, relu, sigmoid, softplus
from tinygrad_bp.nn.arguments import float_dtype

ACTIVATIONS: dict[str, Any] = {
    "sigmoid": sigmoid,
    "tanh": np.tanh,
    "arctan": np.arctan,
    "relu": relu,
    "gelu": gelu,
    "softplus": softplus,
}


def function_for(given: Any, name: str) -> Any:
    """The function that a name or a callable stands for."""
    if isinstance(given, str) and given in ACTIVATIONS:
        return ACTIVATIONS[given]
    if isinstance(given, type):
        raise InputError(f"{name} got the class {given.__name__}. Write {given.__name__}(...).")
    if not callable(given):
        raise InputError(
            f"{name} must be a function or one of {', '.join(map(repr, ACTIVATIONS))}, "
            f"but got {given!r:.60}."
        )
    return given


def random_weights(
    shape: tuple[int, ...], fans: tuple[int, int], followed_by: Any, dtype: Any, rng: Any
) -> Value:
    """Uniform weights that keep signals the same size from layer to layer.

    `fans` counts the inputs that reach one output, and the outputs that one input reaches.
    """
    activation = None if followed_by is None else function_for(followed_by, "followed_by")
    limit = math.sqrt(6 / sum(fans))  # Glorot and Bengio, for a slope of 1 at 0.
    if activation in (relu, gelu, softplus, Value.relu):
        limit = math.sqrt(6 / fans[0])  # He and others: these drop half of their input.
    elif activation in (sigmoid, Value.sigmoid):
        limit = min(4 * limit, 1)  # The slope is 1/4, but more than 1 saturates a narrow layer.
    weights = np.random.default_rng(rng).uniform(-limit, limit, shape)
    return Value(weights.astype(float_dtype(dtype), copy=False))
