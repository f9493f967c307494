"""Losses: one number that says how far outputs are from their targets."""

from typing import Any

import numpy as np

from tinygrad_bp.engine import apply
from tinygrad_bp.errors import ShapeError
from tinygrad_bp.functions.activations import softplus
from tinygrad_bp.functions.dispatch import array_of, composite, float_array
from tinygrad_bp.nn.arguments import indices, typed
from tinygrad_bp.ops import constant, identity, reductions
from tinygrad_bp.ops.elementwise import divide, exp, log, power, subtract, where


def _matched(name: str, output: Any, target: Any) -> tuple[Any, Any]:
    output = float_array(output, name)
    target = typed(target, output.dtype, name)
    if output.shape != target.shape:
        raise ShapeError(
            f"{name} got outputs of shape {output.shape} and targets of shape {target.shape}. "
            "They must be equal: broadcasting would compare the wrong pairs. Reshape the targets."
        )
    return output, target


def _sum_over(x: Any, divisor: int) -> Any:
    if not divisor:
        raise ShapeError(f"A mean loss needs at least one example, but got shape {x.shape}.")
    total = apply(reductions.sum_, x, axis=tuple(range(x.ndim)), keepdims=False)
    return apply(divide, total, divisor)


@composite
def squared_error(output: Any, target: Any) -> Any:
    """Half the sum of squared differences, as in the tutorials.

    >>> nn.squared_error(Value([1.0, 2.0]), [1, 5]).data
    4.5
    """
    output, target = _matched("squared_error", output, target)
    return _sum_over(apply(power, apply(subtract, output, target), 2), 2)


@composite
def mse(output: Any, target: Any) -> Any:
    """The mean squared difference.

    >>> nn.mse(Value([1.0, 2.0, 3.0]), [1, 2, 6]).data
    3.0
    """
    output, target = _matched("mse", output, target)
    return _sum_over(apply(power, apply(subtract, output, target), 2), output.size)


@composite
def binary_cross_entropy(logits: Any, target: Any) -> Any:
    """The mean of −y log σ(z) − (1 − y) log(1 − σ(z)), for logits z and targets y from 0 to 1.

    >>> round(nn.binary_cross_entropy(Value([0.0, np.inf]), [False, True]).data, 6)
    0.346574
    """
    logits, target = _matched("binary_cross_entropy", logits, target)
    apply(constant.checked, target, low=0, high=1, what="binary_cross_entropy: targets")
    # Measured from the class that z favours, the loss is a small softplus and a linear penalty.
    favoured = (logits > 0).astype(logits.dtype)
    certain_and_right = np.isinf(logits) & (target == favoured)  # The penalty is 0, not 0 · inf.
    penalty = (favoured - target) * np.where(certain_and_right, 0, logits)
    return _sum_over(softplus((1 - 2 * favoured) * logits) + penalty, logits.size)


@composite
def cross_entropy(logits: Any, labels: Any) -> Any:
    """The mean of −log softmax(logits)[label], with the classes along the last axis.

    Labels run from 0 to classes − 1, as integers, booleans or whole floats.

    >>> round(nn.cross_entropy(Value([[0.0, 0.0], [2000.0, -np.inf]]), [1, 0]).data, 6)
    0.346574
    """
    logits, labels = float_array(logits, "cross_entropy"), array_of(labels, "cross_entropy")
    shape = logits.shape
    if not shape or labels.shape != shape[:-1]:
        raise ShapeError(
            f"cross_entropy got logits of shape {shape} and labels of shape {labels.shape}. It "
            "needs one class number for each row of logits: use labels.ravel() for a column, or "
            "labels.argmax(-1) for one-hot rows."
        )
    labels = indices(labels, shape[-1], "cross_entropy: labels")
    last = (len(shape) - 1,)
    largest = apply(reductions.max_, apply(identity.detach, logits), axis=last, keepdims=True)
    shifted = apply(subtract, logits, largest)
    # Picking from the logits, and not from their log_softmax, leaves no discarded element to track.
    picked = apply(where, labels[..., None] == np.arange(shape[-1]), shifted, 0)
    chosen = apply(reductions.sum_, picked, axis=last, keepdims=True)
    total = apply(reductions.sum_, apply(exp, shifted), axis=last, keepdims=True)
    return _sum_over(apply(subtract, apply(log, total), chosen), labels.size)
