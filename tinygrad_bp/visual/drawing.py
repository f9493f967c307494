"""`draw`: the gradient graph as a picture."""

from collections import defaultdict
from collections.abc import Mapping
from typing import Any

import numpy as np

from tinygrad_bp.engine.node import computed_grad
from tinygrad_bp.engine.sweep import Gradients
from tinygrad_bp.errors import RangeError
from tinygrad_bp.visual import style
from tinygrad_bp.visual.backward import Backward
from tinygrad_bp.visual.cards import Card, layer_title
from tinygrad_bp.visual.folding import Folding, Group
from tinygrad_bp.visual.formulas import ON_LEFT, SCALED, local_derivative
from tinygrad_bp.visual.outline import Box, Edge, Outline
from tinygrad_bp.visual.style import Shades, caption, span
from tinygrad_bp.visual.text import checked_digits, count, grid, number, rms, tensor

MAX_NODES = 60


def draw(
    root: Any,
    *,
    names: Mapping[str, Any] | None = None,
    edges: bool = False,
    expand: Any = False,
    fold: Any = False,
    max_nodes: int = MAX_NODES,
    direction: str | None = None,
    digits: int = 4,
) -> Any:
    """The graph that led to `root`, with each value and gradient, as a `graphviz.Digraph`.

    `names=locals()` names Values after their variables. `edges=True` writes each local derivative
    and what flows back, from a sweep of its own. `expand` opens composed functions and `fold`
    closes layers: each takes True, a name or a list. A graph of more than `max_nodes` results is
    folded. `direction` is "LR", "TB", "RL" or "BT"; by default a deep graph runs downwards.

    >>> w = Value(3.0, label="w")
    >>> loss = (2 * w - 1) ** 2
    >>> loss.backward()
    >>> "2 · w" in draw(loss).source
    True
    """
    if direction not in (None, "LR", "TB", "RL", "BT"):
        raise RangeError(f'direction must be "LR", "TB", "RL" or "BT", but got {direction!r}.')
    outline = Outline("draw", root, names, expand)
    drawing = Drawing(Folding(outline, fold, max_nodes), checked_digits(digits))
    if not edges:
        grads = {result.node: computed_grad(result.node) for result in outline.results}
        return drawing.picture(grads, direction)
    seed = None if root.size == 1 else computed_grad(root)
    backward = Backward("draw with edges=True", outline, seed)
    # Watching a sweep is slow, and few edges of a graph folded by stage stand alone.
    flows = {} if drawing.folding.by_stage else backward.contributions(drawing.whole_edges)
    return drawing.picture(backward.grads, direction, flows)


class Drawing:
    """Lays a folding out. The ids of its nodes and edges let the page light them."""

    def __init__(self, folding: Folding, digits: int) -> None:
        self.folding, self.outline, self.digits = folding, folding.outline, digits
        self.ids = {group: f"n{i}" for i, group in enumerate(folding.groups)}
        # The edges that get an arrow of their own. Others share one for each pair of groups.
        self.whole_edges = [
            edge
            for group in folding.groups
            if len(group.members) == 1 and not group.layer
            for edge in group.members[0].inputs
            if len(folding.group_of[edge.source].members) == 1
            or folding.links[self.ends(edge)] == 1
        ]
        self._edge_ids = {edge: f"e{i}" for i, edge in enumerate(self.whole_edges)}

    def ends(self, edge: Edge) -> tuple[Group, Group]:
        """The groups that an edge joins."""
        return self.folding.group_of[edge.source], self.folding.group_of[edge.target]

    def edge_id(self, edge: Edge) -> str:
        """The id of the arrow that stands for this edge."""
        return self._edge_ids.get(edge) or self._link_id(*self.ends(edge))

    def _link_id(self, source: Group, target: Group) -> str:
        return f"{self.ids[source]}-{self.ids[target]}"

    def picture(
        self, grads: Gradients, direction: str | None, flows: dict[Edge, Any] | None = None
    ) -> Any:
        """The picture with these gradients, and with `flows` written on its edges."""
        cards = {x: Card(x, self.outline, grads, self.digits) for x in self.folding.groups}
        shades = Shades(card.size for card in cards.values())
        direction = direction or self._direction(bool(flows))
        key = span("on edges:  × local derivative,  ", style.MUTED, 9) + span(
            "gradient that flows back", style.GRADIENT_INK, 9, bold=True
        )
        note = self.folding.note and span(self.folding.note, style.INK, 11, bold=True)
        legend = shades.legend("gradient size (rms)", any(x.bad_value for x in cards.values()))
        picture = style.new_picture(
            rankdir=direction,
            nodesep="0.2",
            ranksep="0.12" if flows else "0.3",
            nslimit="20",
            label=caption(span("", size=4), note, legend, key if flows else ""),
        )
        picture.node_attr.update(shape="box", margin="0.08,0.04", height="0.3", width="0.5")
        self._add_nodes(picture, cards, shades)
        self._add_edges(picture, flows or {})
        return picture

    def _direction(self, labelled: bool) -> str:
        """Across if that fits a slide."""
        widths: dict[int, float] = defaultdict(float)
        for group in self.folding.groups:
            wide = len(group.members) > 1 or np.size(group.members[0].value) > 2
            widths[group.rank] = max(widths[group.rank], 1.8 if wide else 1)
        return "LR" if sum(widths.values()) * (1.4 if labelled else 1) <= 11 else "TB"

    def _add_nodes(self, picture: Any, cards: dict[Group, Card], shades: Shades) -> None:
        used = {box for group in cards if group.box for box in group.box.outwards()}
        boxes = [box for box in self.outline.boxes.values() if box in used]
        graphs: dict[Box | None, Any] = {None: picture}
        if len(self.outline.boxes) > 1 and sum(box.parent is None for box in boxes) == 1:
            graphs[boxes.pop(0)] = picture  # A box around the only model would say nothing.
        for i, box in enumerate(boxes):
            graphs[box] = type(picture)(f"cluster_{i}")
            graphs[box].attr(
                label=f"<{layer_title(box, self.outline)}>",
                labeljust="l",
                style="rounded,filled",
                color=style.BOX_LINE,
                fillcolor=style.BOX,
            )
        for group, card in cards.items():
            graphs[group.box].node(
                self.ids[group],
                card.label(),
                id=self.ids[group],
                shape="box3d" if card.stacked else None,
                style="filled" if card.leaf or card.stacked else "filled,rounded",
                fillcolor=shades.colour(card.size),
                color=style.FAULT_LINE if card.bad_value else None,
                penwidth="3" if card.bad_value else None,
            )
        for box in reversed(boxes):
            graphs[box.parent].subgraph(graphs[box])

    def _add_edges(self, picture: Any, flows: dict[Edge, Any]) -> None:
        shared = dict(self.folding.links)
        for edge in self.whole_edges:
            source, target = self.ends(edge)
            shared.pop((source, target), None)
            label = self._flow_label(edge, flows[edge]) if edge in flows else None
            picture.edge(
                self.ids[source],
                self.ids[target],
                label,
                id=self.edge_id(edge),
                **_placing(source, target),
            )
        for (source, target), n in shared.items():
            picture.edge(
                self.ids[source],
                self.ids[target],
                caption(span(f" {count(n, 'edge')} ", style.MUTED, 9)) if n > 1 else None,
                id=self._link_id(source, target),
                penwidth="2" if n > 1 else None,
                **_placing(source, target),
            )

    def _flow_label(self, edge: Edge, flow: Any) -> str:
        local = local_derivative(edge, self.outline, self.digits)
        if local.joint == SCALED:
            factor = f"× {self._brief(local.value, local.formula)}"
        elif local.joint:
            matrix = local.formula or self._brief(local.value)
            factor = f"{matrix} @" if local.joint == ON_LEFT else f"@ {matrix}"
        else:
            factor = local.formula
        return caption(
            factor and span(f" {factor} ", style.MUTED, 10),
            span(f" {self._brief(flow)} ", style.GRADIENT_INK, 10, bold=True),
        )

    def _brief(self, x: Any, formula: str = "") -> str:
        if np.size(x) <= 2 and grid(x, self.digits):
            return tensor(np.ravel(x), self.digits)
        return formula or f"rms {number(rms(x), self.digits)}"


def _placing(source: Group, target: Group) -> dict[str, str]:
    """Keeps the main chain straight, with a rank to spare for the weights of the layer ahead."""
    if not source.members[-1].op:
        return {}
    operands = (edge.source for edge in target.members[0].inputs)
    enters = target.box and target.box is not source.box
    weighted = enters and any(not x.op and x.box is target.box for x in operands)
    return {"weight": "4", "minlen": "2" if weighted else "1"}
