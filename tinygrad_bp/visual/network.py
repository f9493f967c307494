"""`draw_network`: the textbook diagram of neurons and weights."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, field
from itertools import pairwise
from typing import Any

import numpy as np

from tinygrad_bp import nn
from tinygrad_bp.engine import Value, read, switched
from tinygrad_bp.engine.node import ancestors
from tinygrad_bp.engine.sweep import gradients
from tinygrad_bp.errors import InputError, RangeError, ShapeError
from tinygrad_bp.visual import style
from tinygrad_bp.visual.style import GRADIENT_INK, INK, MUTED, Shades, caption, span
from tinygrad_bp.visual.text import checked_digits, count, number, printable

_MOST_UNITS = 32
_MOST_LABELS = 12  # Weights between two layers; more than that would overlap.
_COLUMN, _ROW = 250, 112  # In points.


@dataclass
class _Column:
    """A layer of neurons: `a = functions(z)`, where `z = linear(the previous column's a)`."""

    width: int
    linear: Any = None
    functions: list[Any] = field(default_factory=list)
    z: Any = None
    a: Any = None
    delta: Any = None


def draw_network(
    model: Any,
    x: Any = None,
    target: Any = None,
    *,
    loss: Any = nn.squared_error,
    max_units: int = 8,
    digits: int = 4,
) -> Any:
    """An `MLP`, a `Linear` or a `Sequential` of them as neurons and weights: a `graphviz.Digraph`.

    With one example `x`, each neuron shows its activation. With its `target` too, each shows its
    delta, δ = −∂loss/∂z. A layer shows at most `max_units` neurons. No `.grad` is changed.

    >>> model = nn.MLP(2, [2, 1], activation="sigmoid", output="sigmoid", rng=0)
    >>> "δ" in draw_network(model, [1, 1], [1]).source
    True
    """
    if not isinstance(max_units, int) or not 2 <= max_units <= _MOST_UNITS:
        raise RangeError(f"max_units must be from 2 to {_MOST_UNITS}, but got {max_units!r}.")
    if x is None and target is not None:
        raise InputError("draw_network got a target but no input. Pass the example as x.")
    columns = _columns(model)
    error = None if x is None else _run(columns, x, target, loss)
    return _Diagram(columns, max_units, checked_digits(digits)).picture(error)


def _pieces(model: Any) -> Iterator[Any]:
    """The model's layers and functions, in the order in which they run."""
    forward = getattr(type(model), "forward", None)
    if forward is nn.MLP.forward:
        for layer in model.layers:
            yield layer
            yield model.output if layer is model.layers[-1] else model.activation
    elif forward is nn.Sequential.forward:
        for layer in model.layers:
            yield from _pieces(layer)
    elif not isinstance(model, nn.Dropout):  # The diagram is of the whole network.
        yield model


def _columns(model: Any) -> list[_Column]:
    columns = [_Column(0)]
    for piece in _pieces(model):
        if isinstance(piece, nn.Linear):
            columns.append(_Column(piece.weight.shape[1], piece))
        elif piece is not None and (len(columns) > 1 or not isinstance(piece, nn.Flatten)):
            columns[-1].functions.append(piece)
    shapes = [column.linear.weight.shape for column in columns[1:]]
    if not shapes or any(a[1] != b[0] for a, b in pairwise(shapes)):
        raise InputError(
            "draw_network needs an MLP, a Linear, or a Sequential of Linear layers that fit "
            f"together, but got {type(model).__name__}. For any model, use draw(model(x))."
        )
    columns[0].width = shapes[0][0]
    return columns


def _run(columns: list[_Column], x: Any, target: Any, loss: Any) -> Any:
    """Fill in the activations and, given a target, the deltas. Returns the loss, if any."""
    with switched(recording=True):
        a = Value(read(x) if isinstance(x, Value) else x)
        if a.size != columns[0].width:
            raise ShapeError(
                f"draw_network needs one example of {count(columns[0].width, 'number')}, but got "
                f"shape {a.shape}. Pass one row, such as x[0]."
            )
        a = a.reshape(1, -1)
        for column in columns:
            a = column.z = column.linear(a) if column.linear else a
            for function in column.functions:
                a = function(a)
            if a.shape != (1, column.width):
                raise ShapeError(
                    f"draw_network needs activations that keep the shape, but {column.width} "
                    f"neurons gave {a.shape}. For any model, use draw(model(x))."
                )
            column.a = read(a)[0]
        if target is None:
            return None
        target = np.asarray(read(target) if isinstance(target, Value) else target)
        is_label = loss is nn.cross_entropy and target.size == 1
        error = loss(a, target.reshape(1) if is_label else target.reshape(1, -1))
    if not isinstance(error, Value) or error.shape:
        raise ShapeError("draw_network needs a loss that returns one number, as nn.mse does.")
    order = ancestors([error], Value)
    grads = gradients(order, {error: error.dtype.type(1)}, order)
    for column in columns[1:]:
        grad = grads.get(column.z)
        column.delta = np.zeros(column.width) if grad is None else -grad[0]
    return read(error)


class _Diagram:
    """Every position is fixed here, so that the columns are straight and in order."""

    def __init__(self, columns: list[_Column], max_units: int, digits: int) -> None:
        self.columns, self.digits = columns, digits
        # The units that each column shows, with None for the gap.
        self.units: list[list[int | None]] = [
            [*range(n)] if n <= max_units else [*range(max_units - 1), None, n - 1]
            for n in (column.width for column in columns)
        ]
        self.graph = style.new_picture("neato", inputscale="72", outputorder="edgesfirst")
        self.graph.attr(splines="line")
        self.graph.node_attr.update(shape="plain")
        self.graph.edge_attr.update(arrowhead="none")
        self.shades = Shades(
            abs(float(column.delta[unit]))
            for column, units in zip(columns, self.units, strict=True)
            for unit in units
            if column.delta is not None and unit is not None
        )
        self.has_numbers = columns[0].a is not None
        self.spacing = _ROW if self.has_numbers or max(map(len, self.units)) <= 4 else _ROW // 2

    def picture(self, error: Any) -> Any:
        weights = [self._weights(i) for i in range(1, len(self.columns))]
        finite = (abs(w) for layer in weights for w in layer.values() if math.isfinite(w))
        largest = max(finite, default=0) or 1
        for i in range(len(self.columns)):
            self._add_column(i)
        for i, layer in enumerate(weights, 1):
            self._add_weights(i, layer, largest)
        key = (
            span("weights:  ", MUTED, 10)
            + span("positive", style.BLUE, 10, bold=True)
            + span(",  ", MUTED, 10)
            + span("negative (dashed)", style.FAULT_LINE, 10, bold=True)
            + span(";  thicker is larger", MUTED, 10)
        )
        lines = [span("", size=8), key]
        if error is not None:
            result = f"loss = {number(error, self.digits)}      δ = −∂loss/∂z"
            lines = [lines[0], span(result, INK, 12), key, self.shades.legend("size of δ")]
        self.graph.attr(label=caption(*lines))
        return self.graph

    def _weights(self, i: int) -> dict[tuple[int, int], float]:
        weight = read(self.columns[i].linear.weight)
        before, after = ([u for u in units if u is not None] for units in self.units[i - 1 : i + 1])
        return {(j, k): float(weight[j, k]) for j in before for k in after}

    def _place(self, i: int, unit: int | None) -> tuple[float, float]:
        units = self.units[i]
        return i * _COLUMN, ((len(units) - 1) / 2 - units.index(unit)) * self.spacing

    def _put(self, name: str, x: float, y: float, label: str, **attributes: str) -> None:
        self.graph.node(name, label, pos=f"{x:.1f},{y:.1f}!", **attributes)

    def _add_column(self, i: int) -> None:
        column = self.columns[i]
        role = "input" if not i else "output" if i == len(self.columns) - 1 else "hidden"
        names = [getattr(f, "__name__", type(f).__name__) for f in column.functions]
        details = printable(", ".join([count(column.width, "unit"), *names]))
        top = (max(map(len, self.units)) - 1) / 2 * self.spacing + self.spacing / 4 + 30
        heading = caption(span(role, INK, 13, bold=True), span(details, MUTED, 11))
        self._put(f"title{i}", i * _COLUMN, top, heading)
        for unit in self.units[i]:
            if unit is None:
                more = span(f"{column.width - len(self.units[i]) + 1:,} more", MUTED, 11)
                self._put(f"gap{i}", *self._place(i, unit), caption(more))
            else:
                self._add_neuron(i, unit)

    def _add_neuron(self, i: int, unit: int) -> None:
        column, (x, y) = self.columns[i], self._place(i, unit)
        inside = [span(number(column.a[unit], self.digits), INK, 12)] if self.has_numbers else []
        fill, below = style.PAPER if i else style.UNKNOWN, []
        if column.delta is not None:
            fill = self.shades.colour(abs(float(column.delta[unit])))
            below.append(
                span(f"δ {number(column.delta[unit], self.digits)}", GRADIENT_INK, 11, True)
            )
        if self.has_numbers and not math.isfinite(column.a[unit]):
            fill = style.FAULT
        if i and column.linear.bias is not None and self.spacing == _ROW:
            bias = read(column.linear.bias)[unit]
            below.append(span(f"bias {number(bias, self.digits)}", MUTED, 10))
        self._put(
            f"unit{i}_{unit}",
            x,
            y,
            caption(*inside) if inside else "",
            shape="circle",
            fixedsize="shape",
            width="0.85" if self.has_numbers else "0.5",
            style="filled",
            fillcolor=fill,
            color=INK,
        )
        if below:
            radius = 31 if self.has_numbers else 18
            self._put(f"note{i}_{unit}", x, y - radius - 3 - 7 * len(below), caption(*below))

    def _add_weights(self, i: int, weights: dict[tuple[int, int], float], largest: float) -> None:
        labelled = len(weights) <= _MOST_LABELS and self.spacing == _ROW
        # Labels stand near the wider column, where the lines are evenly spaced.
        before, after = len(self.units[i - 1]), len(self.units[i])
        along = 1 / (after + 1) if before >= after else before / (before + 1)
        for (j, k), weight in weights.items():
            strength = abs(weight) / largest if math.isfinite(weight) else 1
            opacity = 130 + 110 * strength if labelled else 40 + 170 * strength
            colour = style.BLUE if weight >= 0 else style.FAULT_LINE if weight < 0 else INK
            self.graph.edge(
                f"unit{i - 1}_{j}",
                f"unit{i}_{k}",
                color=f"{colour}{round(opacity):x}",
                penwidth=f"{(0.9 if labelled else 0.4) + (3 if labelled else 2) * strength:.2f}",
                style="solid" if weight >= 0 else "dashed",
            )
            if labelled or not math.isfinite(weight):
                start, end = np.array(self._place(i - 1, j)), np.array(self._place(i, k))
                text = style.cell(span(number(weight, self.digits), colour, 11, bold=True))
                label = style.table([[text]], bgcolor=style.PAPER, cellpadding=2)
                x, y = start + along * (end - start)
                self._put(f"weight{i}_{j}_{k}", x, y, f"<{label}>")
