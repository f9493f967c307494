"""Sorts claimed gradients into right ones, slips, and errors inherited from an earlier slip."""

from typing import Any

import numpy as np

from tinygrad_bp.checks.audit_report import Entry
from tinygrad_bp.checks.printed import roundings
from tinygrad_bp.checks.replay import Graph
from tinygrad_bp.engine import Value


def matches(claim: Any, tolerance: Any, result: Any) -> bool:
    """Whether these numbers are the claim, in shape and to within its tolerance."""
    if result is None or np.squeeze(result).shape != claim.squeeze().shape:
        return False
    result = np.reshape(result, claim.shape)
    with np.errstate(invalid="ignore"):
        return bool(np.all((abs(claim - result) <= tolerance) | (claim == result)))


class Claims:
    """Sets each entry's status. Its numbers are plain gradients: the factor is divided out."""

    def __init__(self, graph: Graph, entries: dict[Value, Entry], factor: float) -> None:
        self.graph, self.entries = graph, entries
        given = [entry.claimed for entry in entries.values()]
        narrow = any(node.dtype == np.float32 for node in graph.order)
        self.numbers, self.printing, self.tolerances = {}, {}, {}
        for node, claim, rounding in zip(entries, given, roundings(given), strict=True):
            self.numbers[node] = np.asarray(claim.astype(float) / factor)
            self.printing[node] = rounding / abs(factor)
            coarse = narrow or claim.dtype != float
            self.tolerances[node] = self.printing[node] + self._arithmetic(node, coarse)
        # The claims that a later step can start from: those of the right shape.
        self.known = {node: x for node, x in self.numbers.items() if x.shape == node.shape}
        # How far the rounding of earlier claims may move each one.
        self.slack = {node: np.zeros(node.shape) for node in entries}
        # The wrong claim, if any, whose error flows on from each node.
        self.sources: dict[Value, Entry | None] = {}
        if not all(self.fits(node, graph.right[node]) for node in entries):
            self._judge()

    def fits(self, node: Value, result: Any, slack: Any = 0) -> bool:
        """Whether this result is what was claimed for the node."""
        return matches(self.numbers[node], self.tolerances[node] + slack, result)

    def with_status(self, status: str) -> list[Value]:
        """The nodes whose claims have this status, in backward order."""
        return [node for node, entry in self.entries.items() if entry.status == status]

    def _arithmetic(self, node: Value, coarse: bool) -> Any:
        """What another order of the same operations may change."""

        def largest(x: Any) -> Any:
            return np.max(abs(x), initial=0, where=np.isfinite(x))

        claim, right = self.numbers[node], self.graph.right
        terms = max((largest(right[user]) for user, _ in self.graph.uses.get(node, ())), default=0)
        sizes = np.where(np.isfinite(claim), abs(claim), 0), largest(claim), terms
        shares = (1e-4, 1e-5, 1e-7) if coarse else (1e-8, 1e-10, 1e-15)
        return sum(share * size for share, size in zip(shares, sizes, strict=True))

    def _judge(self) -> None:
        """A claim that follows from the claims before it has no slip of its own."""
        graph, steps, rng = self.graph, list(self.graph.steps), np.random.default_rng(0)
        follows = graph.replay(steps, self.entries, self.known)
        for _ in range(8 if any(np.any(p) for p in self.printing.values()) else 0):
            shaken = {
                node: claim + self.printing[node] * rng.choice([-1, 1], node.shape)
                for node, claim in self.known.items()
            }
            for node, result in graph.replay(steps, self.entries, shaken).items():
                self.slack[node] = np.fmax(self.slack[node], 1.5 * abs(result - follows[node]))
        for node in graph.order:
            users = (self.sources[user] for user, _ in graph.uses.get(node, ()))
            source = self.sources[node] = next(filter(None, users), None)
            if (entry := self.entries.get(node)) is None:
                continue
            if self.fits(node, graph.right[node]) or (
                not source and self.fits(node, follows[node])
            ):
                self.sources[node] = None
            elif source and node in self.known and self.fits(node, follows[node], self.slack[node]):
                entry.status, entry.detail = "inherited", f"from {source.name}"
            else:
                entry.status, self.sources[node] = "wrong", entry
