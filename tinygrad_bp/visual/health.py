"""Gradient size by layer, and the units that pass no gradient."""

from collections import defaultdict
from collections.abc import Hashable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from tinygrad_bp.engine.sweep import saved_arguments
from tinygrad_bp.ops import ARRAYS, elementwise
from tinygrad_bp.visual.backward import Backward
from tinygrad_bp.visual.outline import Outline, Result
from tinygrad_bp.visual.text import count, index_text, is_finite, pooled, printable, rms

# A layer's gradient is flagged when it differs from the last layer's by this factor.
_IMBALANCE = 1000
# A unit is saturated when its slope is below this share of the slope at 0, on every example.
_FLAT = 0.01
_SQUASHING = (elementwise.sigmoid, elementwise.tanh, elementwise.arctan)
_MOST_SEPARATE = 20


@dataclass(frozen=True)
class Layer:
    """The parameters of one layer, or one leaf outside any. Sizes are root mean squares."""

    name: str
    parameters: int
    weight_size: float
    gradient_size: float
    largest_gradient: float
    flag: str  # "NaN or inf", "zero", "vanishing", "exploding" or empty.


@dataclass(frozen=True)
class StuckUnits:
    """Those of an activation's units that are flat on every example."""

    name: str
    state: str  # "dead" or "saturated".
    units: tuple[int, ...]
    total: int
    examples: int

    def __str__(self) -> str:
        shown = index_text((*self.units[:8], *[...] * (len(self.units) > 8)))
        on = f"all {self.examples:,} examples" if self.examples > 1 else "this one example"
        return (
            f"{self.name}: {len(self.units):,} of {count(self.total, 'unit')} {self.state} "
            f"on {on}: {shown}"
        )


def layers(backward: Backward) -> list[Layer]:
    """One row for each layer, in the order of the forward pass."""
    outline = backward.outline
    leaves = [x for x in outline.results if not x.op and backward.grads[x.node] is not None]
    leaves.sort(key=lambda leaf: leaf.outputs[0].target.node._serial if leaf.outputs else 0)
    loose = sum(leaf.node not in outline.names.paths for leaf in leaves)
    groups: dict[str, list[Result]] = defaultdict(list)
    modular = set()
    firsts: dict[int, Result] = {}
    for leaf in leaves:
        if path := outline.names.paths.get(leaf.node):
            name = printable(path.rpartition(".")[0] or path)
            modular.add(name)
        elif loose <= _MOST_SEPARATE:
            name = leaf.name
        else:
            name = f"{firsts.setdefault(_band(leaf, outline), leaf).name} and its stage"
        groups[name].append(leaf)

    rows = [_layer(name, members, backward) for name, members in groups.items()]
    # Parameters outside layers may be in any units, so their sizes are not compared.
    healthy = [row for row in rows if row.name in modular and not row.flag]
    last = healthy[-1].gradient_size if healthy else 0
    flags = {row: "vanishing" for row in healthy if row.gradient_size < last / _IMBALANCE}
    flags |= {row: "exploding" for row in healthy if row.gradient_size > last * _IMBALANCE}
    return [replace(row, flag=flags.get(row, row.flag)) for row in rows]


def _band(leaf: Result, outline: Outline) -> int:
    """How deep in the graph the leaf is first used, on a scale that keeps the table short."""
    return (leaf.outputs[0].target.stage - 1) * _MOST_SEPARATE // outline.root.stage


def _layer(name: str, members: list[Result], backward: Backward) -> Layer:
    grad = pooled([backward.grads[leaf.node] for leaf in members])
    largest = float(np.abs(grad).max(initial=0))
    flag = "NaN or inf" if not is_finite(largest) else "" if largest else "zero"
    weights = pooled([leaf.value for leaf in members])
    return Layer(name, np.size(grad), rms(weights), rms(grad), largest, flag)


@np.errstate(all="ignore")
def stuck_units(outline: Outline) -> list[StuckUnits]:
    """Units lie along an activation's last axis. The slopes come from the op's own rule."""
    groups: dict[Hashable, list[Result]] = defaultdict(list)
    for result in outline.results:
        if len(result.inner) == 1 and result.node._op in (elementwise.relu, *_SQUASHING):
            source = result.inputs[0].source
            shape = np.shape(result.value)[-1:]
            # Each call of one layer brings more examples; scalars at one stage are one layer.
            place = result.stage if not shape else id(source.box.module) if source.box else result
            groups[result.op, shape, place].append(result)

    found = []
    for members in groups.values():
        first, op = members[0], members[0].node._op
        x = pooled([np.ravel(saved_arguments(member.node)[1][0]) for member in members])
        if not x.size:
            continue
        x = x.reshape(-1, np.shape(first.value)[-1] if np.ndim(first.value) else len(members))
        floor = 0 if op is elementwise.relu else _FLAT * _slope(op, np.zeros(1))
        flat = (_slope(op, x) <= floor) & ~np.isnan(x)
        if units := tuple(np.flatnonzero(flat.all(axis=0)).tolist()):
            state = "dead" if op is elementwise.relu else "saturated"
            found.append(StuckUnits(_place(members, outline), state, units, *x.shape[::-1]))
    return found


def _slope(op: Any, x: Any) -> Any:
    return op.pull(0, ARRAYS, np.ones_like(x), op.forward(x), (x,), {})


def _place(members: list[Result], outline: Outline) -> str:
    first = members[0]
    box = first.inputs[0].source.box
    if box and (layer := outline.names.of_module(box.module)):
        return f"{first.op} after {layer}"
    return f"{first.op} in {first.name}" + f" … {members[-1].name}" * (len(members) > 1)
