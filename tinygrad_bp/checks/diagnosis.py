"""Gives each wrong claim its causes, and follows them into the claims that come after it."""

import math
from collections import defaultdict
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import cached_property, partial
from itertools import islice, product
from typing import Any

import numpy as np

from tinygrad_bp.checks.causes import Explanation, Mistakes, Search
from tinygrad_bp.checks.claims import Claims
from tinygrad_bp.checks.mistakes import Catalogue, scaling
from tinygrad_bp.checks.replay import Edge
from tinygrad_bp.engine import Value

# Work is counted in small steps replayed: for one stage of a search, and for all the searches
# after the first.
_STAGE_WORK, _LATER_WORK = 60_000, 200_000
_MAX_PLACES = 24


class Diagnosis:
    """Fills in the causes and the detail of each wrong entry."""

    def __init__(self, claims: Claims, name: Callable[[Value], str]) -> None:
        self.claims, self.graph, self.entries, self.name = (
            claims,
            claims.graph,
            claims.entries,
            name,
        )
        right = [node for node in claims.with_status("right") if self.graph.right[node].any()]
        self.vouched = set(self.graph.between(right, claims.known))  # Steps behind right claims.
        # A right claim may be rounded. The user may have gone on from that, or from all its digits.
        self.starts = [claims.known | {node: self.graph.right[node] for node in right}]
        if any(np.any(claims.printing[node]) for node in right):
            self.starts.append(claims.known)
        self.explained: list[tuple[Value, Explanation]] = []
        self.open = dict.fromkeys(claims.with_status("wrong"))
        self.work = 0.0

    def run(self) -> None:
        """Search for each claim in turn that no earlier explanation accounts for."""
        for count, node in enumerate(list(self.open)):
            if node not in self.open:
                continue
            del self.open[node]
            if self.work > _LATER_WORK:
                self.entries[node].detail = "no cause was looked for, after so many others"
                continue
            found = self._search(node)
            if found and not found[0].confirmed:
                found = self._borne_out(node, found)
            if found:
                self._accept(node, found[0])
            self.work *= count > 0

    def _search(self, node: Value) -> list[Explanation]:
        claims, entry = self.claims, self.entries[node]
        catalogue = Catalogue(self.graph, [node], claims.known, self.name)
        steps = catalogue.steps
        candidates = sorted(
            catalogue.mistakes, key=lambda m: any(step in self.vouched for step, _ in m.edits)
        )
        tolerance = claims.tolerances[node]
        if node in claims.known and any(claims.sources[step] for step in steps):
            tolerance = tolerance + claims.slack[node]

        def replay(before: Explanation, start: Any, mistakes: Mistakes, rate: float) -> Any:
            both = (*mistakes, *before.mistakes)
            return (
                before.scale
                * self.graph.replay(steps, [node], start, both, rate or before.rate)[node]
            )

        # A step with no claim of its own may be shared with a claim that is already explained.
        shared = [e for other, e in self.explained[:-3:-1] if self._reaches(other, e, steps)]
        cost = sum(1 + step.size / 2000 for step in [node, *steps])
        found, complete = list[Explanation](), True
        for before, start in product([*shared, Explanation()], self.starts):
            limit, replayed = max(8, int(_STAGE_WORK / cost)), partial(replay, before, start)
            search = Search(claims.numbers[node], tolerance, replayed, limit, self.usual_scales)
            found += [e._replace(after=before) for e in search.run(candidates)]
            self.work += (search.replays + 10) * cost
            complete &= search.complete
            if found and found[-1].confirmed:
                return found[-1:]
        if node not in claims.known:
            entry.detail = f"it has shape {entry.claimed.shape}, but needs shape {node.shape}"
        elif complete:
            entry.detail = "no cause was found, as none of the known slips accounts for it"
        else:
            entry.detail = "no cause was found among so many steps. Claim some nodes between them"
        return found

    def _own_steps(self, node: Value) -> set[Value]:
        """The steps behind a claim in which a slip would go on into other claims.

        They begin at the loss or an activation. Straight from a known gradient, people work out
        each operand of a weighted sum by itself.
        """
        graph, own = self.graph, set[Value]()
        for step in graph.between([node], self.claims.known):
            begins = step is graph.loss or not graph.steps[step].weighs_or_sums
            if begins or any(user in own for user, _ in graph.uses[step]):
                own.add(step)
        return own - self.vouched

    def _reaches(self, node: Value, explanation: Explanation, steps: list[Value]) -> bool:
        """Whether the slip behind this node's claim could lie in one of these steps."""
        whole, among = explanation.whole, set(steps)
        if any(step in among for mistake in whole.mistakes for step, _ in mistake.edits):
            return True
        return whole.scale != 1 and not among.isdisjoint(self._own_steps(node))

    def _reproduced(self, explanation: Explanation, nodes: list[Value]) -> list[Value]:
        """Those of these nodes whose claims the explanation gives."""
        claims, whole = self.claims, explanation.whole
        steps = self.graph.between(nodes, claims.known)
        self.work += 2 * len(steps)
        try:
            results, shifted = (
                self.graph.replay(steps, nodes, self.starts[0], whole.mistakes, rate)
                for rate in (whole.rate, whole.rate * (1 + 2 * whole.spread))
            )
        except ValueError:
            return []  # A gradient of the wrong shape goes no further.

        def fits(node: Value, result: Any) -> bool:
            if np.shape(result) != node.shape or node not in claims.known:
                return claims.fits(node, whole.scale * result)
            fitting = abs(shifted[node] - result) + 2 * whole.spread * np.max(
                abs(result), initial=0
            )
            return claims.fits(
                node, whole.scale * result, abs(whole.scale) * fitting + claims.slack[node]
            )

        return [node for node, result in results.items() if fits(node, result)]

    def _borne_out(self, node: Value, unconfirmed: list[Explanation]) -> list[Explanation]:
        """Where a claim has too few numbers to confirm a fit: the one that most others confirm."""
        others = list(self.open)
        everywhere = Catalogue(self.graph, others, self.claims.known, self.name)
        wider = (
            explanation._replace(mistakes=mistakes)
            for explanation in unconfirmed
            if explanation.spread < 0.02
            for mistakes in product(*map(everywhere.widened, explanation.mistakes))
        )
        best, most = [], 1
        for explanation in islice(wider, max(8, 2 * _STAGE_WORK // (len(everywhere.steps) + 1))):
            nodes = self._reproduced(explanation, [node, *others])
            numbers = np.concatenate([[], *(self.claims.numbers[n].ravel() for n in nodes)])
            support = np.unique(abs(numbers[numbers != 0]).astype(np.float32)).size
            support -= (abs(explanation.scale) != 1) and bool(explanation.rate)
            if support > most and nodes[0] is node:
                best, most = [explanation], support
        return best

    def _accept(self, node: Value, explanation: Explanation) -> None:
        """Note a claim's causes, and settle the later claims that they account for as well."""
        entry = self.entries[node]
        entry.causes, entry.detail = explanation.causes, self._describe(explanation)
        self.explained.append((node, explanation.whole))
        for placed in self._placements(node, explanation):
            for other in self._reproduced(placed, list(self.open)):
                del self.open[other]
                self.entries[other].status = "inherited"
                self.entries[other].detail = f"from the slip behind {entry.name}"
        if not explanation.confirmed:  # These are the claims that bore it out.
            for other in self._reproduced(explanation, list(self.open)):
                del self.open[other]
                self.entries[other].causes = explanation.causes
                self.entries[other].detail = f"the same as for {entry.name}"

    def _placements(self, node: Value, explanation: Explanation) -> Iterator[Explanation]:
        """The explanation within the steps behind this node, with its scale at each in turn."""
        own, whole = set(self.graph.between([node], self.claims.known)), explanation.whole
        nearby = [
            replace(m, edits={edge: edit for edge, edit in m.edits.items() if edge[0] in own})
            for m in whole.mistakes
        ]
        yield whole._replace(mistakes=tuple(nearby), scale=1.0)
        # In a scalar graph, each place has a step for every example and unit.
        places: dict[tuple[int, str], list[Edge]] = defaultdict(list)
        for step in self._own_steps(node) if whole.scale != 1 else ():
            edges = [(step, position) for position in self.graph.steps[step].operands]
            places[self.graph.layers[step], self.graph.steps[step].op.name] += edges
        for place in sorted(places)[:_MAX_PLACES]:
            placed = whole._replace(
                mistakes=(*nearby, scaling(places[place], whole.scale)), scale=1.0
            )
            if self.open and self._reproduced(placed, [node]):
                yield placed

    @cached_property
    def usual_scales(self) -> dict[float, str]:
        """The factors that people drop or add, and what to call each."""
        # The tensors nearest the loss have a row for each example.
        shapes = [node.shape for node in self.graph.steps if node.size > 1]
        batch = next((shape for shape in shapes if len(shape) > 1), shapes[0] if shapes else ())
        rows, outputs = math.prod(batch[:1]), math.prod(batch)
        scales = {outputs: f"the number of outputs in the batch, {outputs}"}
        scales[rows] = f"the batch size, {rows}"
        scales[2] = "a factor of 2" + ", which is the batch size" * (rows == 2)
        return {s: what for n, what in reversed(scales.items()) if n > 1 for s in (n, 1 / n)}

    def _describe(self, explanation: Explanation) -> str:
        rate = f" (at a learning rate of {abs(explanation.rate):.4g})"
        details = [m.detail + rate * (m.cause == "updated-weights") for m in explanation.mistakes]
        scale = abs(explanation.scale)
        if scale != 1:
            usual = self.usual_scales.items()
            near = [what for s, what in usual if abs(scale / s - 1) <= 2 * explanation.spread]
            what = near[0] if near else f"a factor of {max(scale, 1 / scale):.4g}"
            details.append(f"it is too {'large' if scale > 1 else 'small'} by {what}")
        if explanation.scale < 0:
            details.append("its sign is flipped")
        return ", and ".join(details)
