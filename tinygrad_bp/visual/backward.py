"""A backward sweep of our own, which leaves every `.grad` as it is."""

from typing import Any

import numpy as np

from tinygrad_bp.engine import Value
from tinygrad_bp.engine.node import call_of
from tinygrad_bp.engine.sweep import Gradients, Watcher, gradients, sweep
from tinygrad_bp.errors import GradientError
from tinygrad_bp.visual.outline import Edge, Outline


class Backward:
    """The gradient of the outline's root with respect to each node."""

    def __init__(self, user: str, outline: Outline, seed: Any) -> None:
        root = outline.root.node
        if seed is None and root.size != 1:
            raise GradientError(
                f"{user} on shape {root.shape} needs a seed. Reduce it to a scalar first, as with "
                ".sum(), or pass seed= an array of that shape."
            )
        self.outline = outline
        self.seeds = {root: root._checked_seed(np.ones(root.shape) if seed is None else seed)}
        self.grads: Gradients = gradients(outline.order, self.seeds, outline.order)

    def watch(self, watcher: Watcher, since: int = -1) -> None:
        """Sweep again, down to this serial number, and tell `watcher` of every edge."""
        order = [node for node in self.outline.order if node._serial >= since]
        operands = (x for node in order for x in call_of(node)[0] if isinstance(x, Value))
        sweep(order, {**dict.fromkeys(operands), **self.seeds}, live={}, watch=watcher)

    @np.errstate(all="ignore")
    def contributions(self, edges: list[Edge]) -> dict[Edge, Any]:
        """What flows back along each of these edges, where anything does."""
        edge_of = {use: edge for edge in edges for use in edge.uses}
        flows: dict[Edge, Any] = {}

        def add(node: Any, position: int, upstream: Any, contribution: Any) -> None:
            if edge := edge_of.get((node, position)):
                flows[edge] = flows[edge] + contribution if edge in flows else contribution

        if edges:
            self.watch(add, min(node._serial for node, _ in edge_of))
        return flows
