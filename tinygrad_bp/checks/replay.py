"""A backward pass that can be run again with mistakes in it."""

from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from tinygrad_bp.engine import Value
from tinygrad_bp.engine.discard import sum_to_shape
from tinygrad_bp.engine.node import ancestors, call_of, is_leaf
from tinygrad_bp.engine.sweep import Gradients, gradients, saved_arguments
from tinygrad_bp.ops import ARRAYS, Op
from tinygrad_bp.ops.elementwise import multiply
from tinygrad_bp.ops.reductions import matmul

Edge = tuple[Value, int]  # A node, and the position of one of its operands.
# (upstream gradient, the operands' data, learning rate) -> what the edge passes on.
Pull = Callable[[Any, Sequence[Any], float], Any]
Edit = Callable[[Pull], Pull]


class Step(NamedTuple):
    """The operation that made a node."""

    op: Op
    out: Any
    inputs: Sequence[Any]
    params: dict[str, Any]
    operands: dict[int, Value]  # Those that get a gradient, by position.

    @property
    def weighs_or_sums(self) -> bool:
        """Whether this could be part of a layer's weighted sum."""
        return self.op.linear or self.op is matmul or self.op is multiply

    def pull(self, position: int, g: Any, inputs: Sequence[Any], rate: float = 0.0) -> Any:
        """The right rule for one operand."""
        pulled = self.op.pull(position, ARRAYS, g, self.out, inputs, self.params)
        if self.op.kind == "elementwise" and np.isnan(pulled).any():
            return np.where(g == 0, 0, pulled)  # A discarded branch.
        return pulled


@dataclass(frozen=True, eq=False)
class Mistake:
    """One slip: its cause, its description, and what it does to some edges of the graph."""

    cause: str
    detail: str
    edits: dict[Edge, Edit]
    # Edges that lead somewhere else than to their operand, and are not summed to its shape.
    targets: dict[Edge, Value]
    # Keys that it shares with the mistakes that the same line of code would make elsewhere.
    kinds: tuple[Any, ...] = ()


class Graph:
    """The graph behind a loss, with its right gradients."""

    def __init__(self, loss: Value) -> None:
        self.loss, self.order = loss, ancestors([loss], Value)
        self.seed = np.ones(loss.shape, loss.dtype)[()]
        self.steps: dict[Value, Step] = {}
        self.uses: dict[Value, list[Edge]] = defaultdict(list)
        for node in self.order:
            if is_leaf(node) or not (node is loss or node in self.uses):
                continue
            operands, _, params = call_of(node)
            tracked = {
                position: x
                for position, x in enumerate(operands)
                if isinstance(x, Value) and node._op.differentiates(position)
            }
            self.steps[node] = Step(node._op, *saved_arguments(node), params, tracked)
            for position, operand in tracked.items():
                self.uses[operand].append((node, position))
        self.layers: dict[Value, int] = {}  # How many activations lie before each step.
        for node, step in reversed(self.steps.items()):
            before = max((self.layers.get(x, 0) for x in step.operands.values()), default=0)
            self.layers[node] = before + (not step.weighs_or_sums)
        grads = gradients(self.order, {loss: self.seed}, self.order)
        self.right = {
            node: np.zeros(node.shape) if g is None else np.asarray(g) for node, g in grads.items()
        }

    def finished_at(self, node: Value) -> tuple[float, int]:
        """Sorts nodes by when a backward pass has their whole gradient."""
        uses = self.uses.get(node)
        return -uses[-1][0]._serial if uses else -np.inf, -node._serial

    def between(self, nodes: Iterable[Value], known: Collection[Value]) -> list[Value]:
        """The steps back to these nodes from the nearest known gradients, latest first."""
        found, pending = set(), list(nodes)
        while pending:
            for user, _ in self.uses.get(pending.pop(), ()):
                if user not in found:
                    found.add(user)
                    if user not in known:
                        pending.append(user)
        return sorted(found, key=lambda node: -node._serial)

    @np.errstate(all="ignore")
    def replay(
        self,
        steps: list[Value],
        ends: Iterable[Value],
        known: Gradients,
        mistakes: Sequence[Mistake] = (),
        rate: float = 0.0,
    ) -> Gradients:
        """What arrives at `ends` through these steps, each starting from its known gradient."""
        arrived: Gradients = dict.fromkeys([*steps, *ends])
        arrived[self.loss] = self.seed
        for node in steps:
            step, g = self.steps[node], known[node] if node in known else arrived[node]
            if g is None:
                continue
            for position, operand in step.operands.items():
                if operand not in arrived:
                    continue
                edge, target = (node, position), None
                pull: Pull = partial(step.pull, position)
                for mistake in mistakes:
                    if edge in mistake.edits:
                        pull, target = mistake.edits[edge](pull), mistake.targets.get(edge, target)
                pulled = pull(g, step.inputs, rate)
                if pulled is None:
                    continue
                if target is None:
                    target, pulled = operand, unbroadcast(pulled, operand.shape)
                so_far = arrived.get(target)
                arrived[target] = pulled if so_far is None else so_far + pulled
        return {
            node: np.zeros(node.shape) if arrived[node] is None else arrived[node] for node in ends
        }


def unbroadcast(x: Any, shape: tuple[int, ...]) -> Any:
    """`x` summed over the axes along which an operand of this shape was stretched."""
    return x if x.shape == shape else sum_to_shape(ARRAYS, x, shape)
