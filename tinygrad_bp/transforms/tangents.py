"""A short cut for tall Jacobians: one pass forward through the graph, with all columns at once.

It needs no rules of its own. An elementwise op's Jacobian is diagonal, so its rule serves in both
directions, and a linear op does to a tangent what it does to its operand.
"""

from typing import Any

import numpy as np

from tinygrad_bp.engine import Value
from tinygrad_bp.engine.node import call_of
from tinygrad_bp.engine.sweep import saved_arguments
from tinygrad_bp.ops import ARRAYS, reductions
from tinygrad_bp.transforms.batching import apply_to_batch, padded
from tinygrad_bp.transforms.recording import Recording


def can_push_forward(recording: Recording) -> bool:
    """Whether plain numbers will do, and every op is of those kinds or a matrix product.

    A user's op is not: its rule expects a gradient with the shape of the result, not a batch.
    """
    ops = {node._op for node in recording.order}
    return not recording.symbolic and all(
        (op.kind == "elementwise" or op.linear or op is reductions.matmul) and op.is_builtin
        for op in ops
    )


@np.errstate(all="ignore")
def push_forward(recording: Recording, seeds: list[Any]) -> list[Any]:
    """The outputs' tangents, given the inputs'. All have the batch as their first axis."""
    count = len(seeds[0])
    # In float64 throughout, so that no tangent is less precise than the numbers that it follows.
    tangents = {x: np.asarray(s, np.float64) for x, s in zip(recording.inputs, seeds, strict=True)}
    for node in reversed(recording.order):
        operands, _, params = call_of(node)
        op = node._op
        given = {}
        for position, x in enumerate(operands):
            if isinstance(x, Value) and x in tangents and op.differentiates(position):
                given[position] = tangents[x]
        if given:
            tangents[node] = _tangent(node, given, params, count)
    return [
        tangents[y] if isinstance(y, Value) and y in tangents else np.zeros((count, *np.shape(y)))
        for y in recording.outputs
    ]


def _tangent(node: Any, given: dict[int, Any], params: Any, count: int) -> Any:
    op, (out, inputs) = node._op, saved_arguments(node)
    if op.variadic:
        pieces = [given[i] if i in given else np.zeros_like(x) for i, x in enumerate(inputs)]
        return apply_to_batch(op, pieces, [i in given for i in range(len(pieces))], params, count)
    total: Any = None
    for position, tangent in given.items():
        if op.kind == "elementwise":
            term = op.pull(position, ARRAYS, padded(tangent, out.ndim), out, inputs, params)
        else:
            operands = [*inputs[:position], tangent, *inputs[position + 1 :]]
            term = apply_to_batch(op, operands, [x is tangent for x in operands], params, count)
        total = term if total is None else total + term
    shape = (count, *out.shape)
    return total if total.shape == shape else ARRAYS.broadcast(total, shape)
