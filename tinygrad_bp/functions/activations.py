"""The activation functions that NumPy lacks. They take Values, arrays and numbers."""

from typing import Any

import numpy as np

from tinygrad_bp.engine import FUNCTIONS, apply, unary
from tinygrad_bp.functions.dispatch import composite, float_array
from tinygrad_bp.functions.reductions import max_, sum_
from tinygrad_bp.ops import elementwise, identity

_sigmoid = FUNCTIONS["sigmoid"] = unary(elementwise.sigmoid)
_relu = FUNCTIONS["relu"] = unary(elementwise.relu)


def sigmoid(x: Any) -> Any:
    """The logistic function 1 / (1 + exp(−x)), accurate in both tails.

    >>> sigmoid(Value(0.0))
    Value(data=0.5)
    """
    return _sigmoid(float_array(x, "sigmoid"))


def relu(x: Any) -> Any:
    """max(x, 0), with gradient 0 at 0.

    >>> relu(np.array([-1.0, 2.0]))
    array([0., 2.])
    """
    return _relu(float_array(x, "relu"))


@composite
def softplus(x: Any) -> Any:
    """log(1 + exp(x)), without overflow.

    >>> softplus(Value(1000.0))
    Value(data=1000.0)
    """
    return apply(elementwise.logaddexp, float_array(x, "softplus"), 0)


@composite
def gelu(x: Any) -> Any:
    """x times the standard normal distribution function of x: the exact form.

    >>> round(gelu(Value(1.0)).data, 6)
    0.841345
    """
    x = float_array(x, "gelu")
    return x * FUNCTIONS["ndtr"](x)


def _shift(x: Any, axis: Any) -> Any:
    """The largest element as a constant. Taking it off changes no result, and prevents overflow."""
    largest = max_(apply(identity.detach, x) if x.shape else x, axis, keepdims=True)
    return np.where(np.isfinite(largest), largest, 0)


@composite
def logsumexp(x: Any, axis: Any = None, keepdims: bool = False) -> Any:
    """log(sum(exp(x))), without overflow.

    >>> float(logsumexp(np.array([2000.0, -np.inf])))
    2000.0
    """
    x = float_array(x, "logsumexp")
    shift = _shift(x, axis)
    with np.errstate(divide="ignore"):
        total = np.log(sum_(np.exp(x - shift), axis, keepdims=keepdims))
    return total + shift.reshape(total.shape)


@composite
def log_softmax(x: Any, axis: Any = -1) -> Any:
    """The logarithm of `softmax`, without overflow or underflow.

    >>> log_softmax(np.array([2000.0, 0.0]))
    array([    0., -2000.])
    """
    x = float_array(x, "log_softmax")
    shifted = x - _shift(x, axis)
    return shifted - np.log(sum_(np.exp(shifted), axis, keepdims=True))


@composite
def softmax(x: Any, axis: Any = -1) -> Any:
    """exp(x), scaled to sum to 1 along the axis.

    >>> softmax(np.array([2000.0, 2000.0, -np.inf]))
    array([0.5, 0.5, 0. ])
    """
    x = float_array(x, "softmax")
    weights = np.exp(x - _shift(x, axis))
    return weights / sum_(weights, axis, keepdims=True)
