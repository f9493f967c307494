"""The backward sweep: the chain rule, applied to each node from the last to the first."""

from collections.abc import Callable
from typing import Any

import numpy as np
from numpy import float64, ndarray

from tinygrad_bp.engine.discard import Live, either, live_where, pull_live, sum_to_shape
from tinygrad_bp.engine.node import Node, call_of, is_leaf, output_of
from tinygrad_bp.ops import ARRAYS, FLOATS
from tinygrad_bp.ops.structure import slice_

Gradients = dict[Any, Any]
Masks = dict[Any, Live | None]
# What a node's rules are given as its output and operands.
Arguments = Callable[[Any], tuple[Any, Any]]
# Told (node, operand position, upstream gradient, contribution) for each edge.
Watcher = Callable[[Any, int, Any, Any], None]


def saved_arguments(node: Node) -> tuple[Any, Any]:
    """The node's output and operands as NumPy data, just as they were when it was recorded."""
    out, call = node._data, node._call
    if type(out) is not ndarray and type(out := output_of(node)) is float:
        out = float64(out)
    if call is None:
        return out, [float64(x) if type(x) is float else x for x in call_of(node)[1]]
    return out, call[1]


def gradients(order: list[Any], seeds: Gradients, ends: list[Any]) -> Gradients:
    """Sweep on plain numbers, tracking discarded elements only if a NaN reaches one of `ends`."""
    grads = sweep(order, seeds)
    for node in ends:
        g = grads.get(node)
        if g != g if type(g) is float else has_nan(g):
            return sweep(order, seeds, live={})
    return grads


def has_nan(x: Any) -> bool:
    """Whether any element is NaN."""
    if type(x) is ndarray:
        x = x.ravel("K")
        x = np.vdot(x, x)  # One pass, no temporary, and squares cannot cancel.
    return bool(x != x)


@np.errstate(all="ignore")
def sweep(
    order: list[Any],
    seeds: Gradients,
    m: Any = ARRAYS,
    arguments: Arguments = saved_arguments,
    live: Masks | None = None,
    watch: Watcher | None = None,
) -> Gradients:
    """The gradient of each node in `order` (latest first), or None where nothing arrived.

    With `live`, the seeds' masks, discarded elements contribute exactly zero. No node is changed.
    """
    grads: Gradients = dict.fromkeys(order)
    grads.update(seeds)
    masks = None if live is None else dict(live)
    slices: dict[Node, list[Any]] = {}
    on_floats = m is ARRAYS and live is None and watch is None

    for node, g in zip(order, grads.values(), strict=False):  # Each is read only in its turn.
        if slices and node in slices:
            g = _join_slices(m, node, slices.pop(node), grads, masks)
        op = node._op
        if op is None or g is None:
            continue

        if on_floats and node._call is None and type(out := node._data) is float:
            a, b, x, rules = node._a, node._b, node._x, op.rules
            try:
                if b is None:
                    to_a = rules[0](FLOATS, g, out, x)
                else:
                    y = node._y
                    to_a = rules[0](FLOATS, g, out, x, y) if a in grads else None
                    if b in grads:
                        to_b, so_far = rules[1](FLOATS, g, out, x, y), grads[b]
                        grads[b] = to_b if so_far is None else so_far + to_b
            except (ArithmeticError, ValueError):
                pass  # Floats raise where NumPy gives inf or NaN, so let NumPy do this node.
            else:
                if a in grads:
                    so_far = grads[a]
                    grads[a] = to_a if so_far is None else so_far + to_a
                continue

        rules, out = op.rules, node._data
        if not rules:
            continue
        operands, inputs, params = node._call or call_of(node)
        if not operands:  # The result of a jit function, whose rule refuses.
            op.pull(0, m, g, None, (), {})
        if type(g) is float:
            g = float64(g)
        if type(out) is not ndarray or node._call is None or arguments is not saved_arguments:
            out, inputs = arguments(node)
        for position, operand in enumerate(operands):
            if not (isinstance(operand, Node) and operand in grads and op.differentiates(position)):
                continue
            like, so_far = inputs[position], grads[operand]
            if op is slice_ and watch is None:
                # Joined later, all at once: n reads of x[i] then cost O(n), not O(n²).
                piece = (g, params["key"], masks.get(node) if masks else None, like.shape)
                slices.setdefault(operand, []).append(piece)
                continue
            if masks is not None:
                pulled, mask = pull_live(op, position, m, g, out, inputs, params, masks.get(node))
                masks[operand] = mask if so_far is None else either(m, masks.get(operand), mask)
            elif params or len(inputs) > 2:
                pulled = op.pull(position, m, g, out, inputs, params)
            elif len(inputs) == 1:  # The same, but a call without stars takes a third of the time.
                pulled = rules[0](m, g, out, inputs[0])
            else:
                pulled = rules[position](m, g, out, inputs[0], inputs[1])
            if pulled.shape != like.shape:
                pulled = sum_to_shape(m, pulled, like.shape)
            if pulled.dtype != like.dtype:
                pulled = m.cast(pulled, dtype=like.dtype)
            if watch:
                watch(node, position, g, pulled)
            if type(pulled) is float64:
                pulled = float(pulled)
            grads[operand] = pulled if so_far is None else so_far + pulled
    return grads


def _join_slices(
    m: Any, node: Node, pieces: list[Any], grads: Gradients, masks: Masks | None
) -> Any:
    parts, keys, lives, shapes = zip(*pieces, strict=True)
    joined, so_far = m.unslice(*parts, keys=keys, shape=shapes[0]), grads[node]
    grads[node] = joined if so_far is None else so_far + joined
    if masks is not None and not is_leaf(node):
        marks = [m.cast(live.mask, dtype=np.float32) if live else np.ones(part.shape, np.float32)
                 for part, live in zip(parts, lives, strict=True)]  # fmt: skip
        mask = live_where(m.unslice(*marks, keys=keys, shape=shapes[0]) != 0)
        masks[node] = mask if so_far is None else either(m, masks.get(node), mask)
    return grads[node]
