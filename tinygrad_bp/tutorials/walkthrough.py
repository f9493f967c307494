"""One step on a 2-2-1 network, after an R walk-through of the example in Mirza Cilimkovic,
*Neural Networks and Back Propagation Algorithm*."""

from collections.abc import Iterator
from itertools import count

import numpy as np

from tinygrad_bp.tutorials import textbook
from tinygrad_bp.tutorials.textbook import Step, sigmoid

INPUTS = np.array([[1.0, 1.0]])
TARGETS = np.array([[1.0]])
# As (inputs, outputs). The walk-through stores the transposes.
WEIGHTS = (np.array([[0.4, -0.1], [0.1, -0.1]]), np.array([[0.06], [-0.4]]))
RATE = 0.45
MOMENTUM = 0.9


def published_steps() -> Iterator[Step]:
    """Training as published, with its slips marked.

    >>> next(published_steps()).changes[0].round(7)
    array([[ 0.0058343, -0.0223626],
           [ 0.0058343, -0.0223626]])
    """
    x, target = INPUTS[0], TARGETS[0]
    w0, w1 = WEIGHTS[0].T, WEIGHTS[1].T
    for t in count(1):
        hidden = sigmoid(w0 @ x)
        out = sigmoid(w1 @ hidden)
        # Slip 3: momentum should multiply the previous change, not the iteration's number.
        push = MOMENTUM * (t - 1)

        output_delta = (target - out) * out * (1 - out)
        w1_change = RATE * np.outer(output_delta, hidden) + push
        w1 = w1 + w1_change

        # Slip 1: w1 has already been updated. Slip 2: hidden * (1 - hidden) is left out.
        hidden_delta = output_delta @ w1
        # An outer product is needed here too. This gives the same only because both inputs are 1.
        w0_change = np.column_stack([RATE * hidden_delta * x + push] * len(x))
        w0 = w0 + w0_change

        yield Step(
            activations=[INPUTS, hidden[None], out[None]],
            deltas=[hidden_delta[None], output_delta[None]],
            changes=[w0_change.T, w1_change.T],
            new_weights=[w0.T, w1.T],
        )


def textbook_steps() -> Iterator[Step]:
    """The same training by the chain rule.

    >>> next(textbook_steps()).deltas[0].round(7)
    array([[ 0.0018785, -0.0131902]])
    """
    return textbook.steps(WEIGHTS, INPUTS, TARGETS, RATE, MOMENTUM)
