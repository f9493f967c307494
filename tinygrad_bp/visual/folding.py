"""Gathers results into few enough groups to read, and for Graphviz to lay out quickly."""

from collections import Counter, defaultdict
from collections.abc import Hashable
from dataclasses import dataclass
from typing import Any

from tinygrad_bp.errors import InputError, RangeError
from tinygrad_bp.visual.outline import Box, Outline, Result, listed
from tinygrad_bp.visual.text import count

MOST_NODES = 400
_MOST_BANDS = 8
# Graphviz adds a hidden node wherever an edge passes a rank, and its time grows fast with those.
_EDGES_PER_NODE, _MOST_CROSSED_RANKS = 3, 2500
Keys = dict[Result, Hashable]


@dataclass(eq=False)
class Group:
    """One node of a picture: a result, a folded layer, or many results of a kind."""

    members: list[Result]  # Earliest first.
    box: Box | None = None  # Drawn around it.
    layer: Box | None = None  # Folded into it.
    rank: int = 0


class Folding:
    """The groups to draw, how many edges join each pair, and a note if they had to be folded."""

    def __init__(self, outline: Outline, fold: Any, max_nodes: int) -> None:
        if not isinstance(max_nodes, int) or not 3 <= max_nodes <= MOST_NODES:
            raise RangeError(
                f"max_nodes must be from 3 to {MOST_NODES}, but got {max_nodes!r}. Graphviz is too "
                "slow beyond that: draw an earlier result to see a part of the graph."
            )
        self.outline, self.max_nodes = outline, max_nodes
        self.note = ""
        self.by_stage = False
        chosen = _chosen(outline, fold)
        if self._fits(self._by_layer(chosen)):
            return
        how = "layer"
        if not (outline.boxes and self._fits(self._by_layer(chosen | _innermost(outline)))):
            how, self.by_stage = "stage", True
            self._fold_stages()
        self.note = (
            f"Too large to read: {count(len(outline.results), 'result')} are folded by {how} into "
            f"{count(len(self.groups), 'node')}."
        )

    def _by_layer(self, folded: set[Box]) -> Keys:
        outermost: dict[Box | None, Box | None] = {None: None}
        for box in self.outline.boxes.values():  # Outer boxes come first.
            outermost[box] = outermost[box.parent] or (box if box in folded else None)
        return {result: outermost[result.box] or result for result in self.outline.results}

    def _fold_stages(self) -> None:
        steps = [result for result in self.outline.results if result.op]
        last = self.outline.root.stage
        if self._fits(self._with_leaves({x: (x.stage, x.op) for x in steps}), 3 * _MOST_BANDS):
            return
        for bands in range(min(_MOST_BANDS, last), 0, -1):
            if self._fits(self._with_leaves({x: (x.stage - 1) * bands // last for x in steps})):
                return
        self._fits(self._with_leaves(dict.fromkeys(steps, 0), apart=0))

    def _with_leaves(self, keys: Keys, apart: int = 4) -> Keys:
        """A few leaves stay apart. Many are grouped by where they are first used."""
        keys[self.outline.root] = "root"
        leaves = [result for result in self.outline.results if not result.op]
        for leaf in leaves:
            user = keys[leaf.outputs[0].target] if apart else None
            keys[leaf] = leaf if len(leaves) <= apart else ("leaves", user)
        return keys

    def _fits(self, keys: Keys, most: int = MOST_NODES) -> bool:
        """Adopt this grouping if it is within the limits."""
        if len(set(keys.values())) > min(most, self.max_nodes):
            return False
        members = defaultdict(list)
        for result in self.outline.results:
            members[keys[result]].append(result)
        self.groups = [self._group(key, results) for key, results in members.items()]
        self.group_of = {result: group for group in self.groups for result in group.members}
        pairs = (
            (self.group_of[edge.source], self.group_of[result])
            for result in self.outline.results
            for edge in result.inputs
        )
        self.links = Counter(pair for pair in pairs if pair[0] is not pair[1])
        for source, target in sorted(self.links, key=lambda pair: pair[1].members[-1].node._serial):
            target.rank = max(target.rank, source.rank + 1)
        # A leaf is drawn just before its first user.
        first = {group: group.rank or MOST_NODES for group in self.groups}
        for source, target in self.links:
            first[source] = min(first[source], target.rank - 1)
        crossed = sum(abs(target.rank - first[source]) for source, target in self.links)
        few_edges = len(self.links) <= _EDGES_PER_NODE * self.max_nodes
        return few_edges and crossed <= _MOST_CROSSED_RANKS

    def _group(self, key: Hashable, members: list[Result]) -> Group:
        if isinstance(key, Box):
            return Group(members, key.parent, key)
        return Group(members, None if self.by_stage else members[0].box)


def _innermost(outline: Outline) -> set[Box]:
    """The layers that hold no others."""
    return set(outline.boxes.values()) - {box.parent for box in outline.boxes.values()}


def _chosen(outline: Outline, fold: Any) -> set[Box]:
    if fold is True:
        return _innermost(outline)
    titles = {
        box: (box.module, outline.names.of_module(box.module), type(box.module).__name__)
        for box in (outline.boxes.values() if fold else ())
    }
    chosen = set()
    for wanted in listed(fold):
        boxes = {box for box, title in titles.items() if wanted in title}
        if not boxes:
            known = sorted({name for title in titles.values() for name in title[1:] if name})
            raise InputError(
                f"draw cannot fold {wanted!r}. Pass True, or layers of this graph: "
                f"{', '.join(known) or 'it has none'}."
            )
        chosen |= boxes
    return chosen
