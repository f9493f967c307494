"""Losses: one number that says how far outputs are from their targets."""

from typing import Any

import numpy as np

from tinygrad_bp.engine import apply
from tinygrad_bp.errors import InputError, ShapeError
from tinygrad_bp.functions.activations import floating, log_softmax, softplus
from tinygrad_bp.functions.dispatch import array_of, composite
from tinygrad_bp.functions.reductions import mean, sum_
from tinygrad_bp.ops import constant


def _matched(name: str, output: Any, target: Any) -> tuple[Any, Any]:
    output, target = floating(output, name), array_of(target, name)
    if output.shape != target.shape:
        raise ShapeError(
            f"{name} got outputs of shape {output.shape} and targets of shape {target.shape}. "
            "They must be equal: broadcasting would compare the wrong pairs. Reshape the targets."
        )
    return output, target if target.dtype == output.dtype else target.astype(output.dtype)


@composite
def squared_error(output: Any, target: Any) -> Any:
    """Half the sum of squared differences, as in the tutorials."""
    output, target = _matched("squared_error", output, target)
    return sum_((output - target) ** 2) / 2


@composite
def mse(output: Any, target: Any) -> Any:
    """The mean squared difference."""
    output, target = _matched("mse", output, target)
    return mean((output - target) ** 2)


@composite
def binary_cross_entropy(logits: Any, target: Any) -> Any:
    """The mean of −y log σ(z) − (1 − y) log(1 − σ(z))."""
    logits, target = _matched("binary_cross_entropy", logits, target)
    return mean(target * softplus(-logits) + (1 - target) * softplus(logits))


@composite
def cross_entropy(logits: Any, labels: Any) -> Any:
    """The mean of −log softmax(logits)[label]."""
    logits, labels = floating(logits, "cross_entropy"), array_of(labels, "cross_entropy")
    if not logits.ndim or labels.shape != logits.shape[:-1]:
        raise ShapeError(
            f"cross_entropy got logits of shape {logits.shape} and labels {labels.shape}."
        )
    if labels.dtype.kind not in "iu":
        raise InputError("cross_entropy needs integer labels.")
    labels = apply(
        constant.checked, labels, low=0, high=logits.shape[-1] - 1, what="cross_entropy: labels"
    )
    picked = labels[..., None] == np.arange(logits.shape[-1])
    return sum_(np.where(picked, log_softmax(logits), 0)) / -labels.size
