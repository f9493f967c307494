"""`diagnose`: why a loss or its gradient has gone wrong."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any

from tinygrad_bp.engine import Value
from tinygrad_bp.engine.node import output_of
from tinygrad_bp.errors import InputError
from tinygrad_bp.nn import Module
from tinygrad_bp.visual.backward import Backward
from tinygrad_bp.visual.faults import Fault, backward_faults, forward_fault, forward_faults
from tinygrad_bp.visual.health import Layer, StuckUnits, layers, stuck_units
from tinygrad_bp.visual.outline import Outline
from tinygrad_bp.visual.text import is_finite, number

_MOST_LINES = 20


def diagnose(
    loss: Any, model: Any = None, *, names: Mapping[str, Any] | None = None, seed: Any = None
) -> "Diagnosis":
    """Where a NaN or infinity began, the gradient's size by layer, and what passes no gradient.

    The models that computed `loss` are found from its graph. Pass `model`, a Module or a list of
    Modules and Values, to learn of other parameters that it doesn't reach. No `.grad` changes.

    >>> x = Value([4.0, 0.0], label="x")
    >>> fault = diagnose(np.sqrt(x).sum()).fault
    >>> fault.phase, fault.op, fault.element, fault.inputs
    ('backward', 'sqrt', (1,), (0.0,))
    """
    several = isinstance(model, Iterable) and not isinstance(model, Value | Module)
    given = list(model) if several else [] if model is None else [model]
    if not all(isinstance(x, Value | Module) for x in given):
        raise InputError("diagnose needs model to be a Module, or a list of Modules and Values.")
    outline = Outline("diagnose", loss, names, models=[x for x in given if isinstance(x, Module)])
    backward = Backward("diagnose", outline, seed)

    faults = forward_faults(outline) or backward_faults(backward)
    harmless = None
    if not faults:
        spoilt = (node for node in reversed(outline.order) if not is_finite(output_of(node)))
        node = next(spoilt, None)
        harmless = None if node is None else forward_fault(outline, node)

    expected = {x: "" for m in outline.names.models for x in outline.names.parameters_of(m)}
    expected |= {x: f"parameter {i}" for i, x in enumerate(given) if isinstance(x, Value)}
    unreached = [
        outline.names.of(x) or place
        for x, place in expected.items()
        if backward.grads.get(x) is None
    ]
    return Diagnosis(faults, harmless, layers(backward), stuck_units(outline), unreached)


@dataclass(frozen=True, repr=False)
class Diagnosis:
    """What `diagnose` found. Print it, or read its fields."""

    faults: list[Fault]  # The origin, and then the NaN or the bad gradient that it led to.
    harmless: Fault | None  # A bad value that reaches neither the loss nor a gradient.
    layers: list[Layer]
    stuck: list[StuckUnits]
    unreached: list[str]

    @property
    def fault(self) -> Fault | None:
        """Where the NaN or infinity in the loss or a gradient was first made, if there is one."""
        return self.faults[0] if self.faults else None

    def __str__(self) -> str:
        blocks = [*map(str, self.faults)] or ["The loss and all its gradients are finite."]
        if self.harmless:
            blocks.append(f"This reaches neither of them: {self.harmless}")
        if self.layers:
            blocks.append(self._table())
        for title, items in (
            ("Units that pass no gradient", self.stuck),
            ("Parameters that the loss does not reach", self.unreached),
        ):
            lines = [f"  {item}" for item in items[:_MOST_LINES]]
            lines += [f"  … and {len(items) - _MOST_LINES:,} more"] * (len(items) > _MOST_LINES)
            blocks += ["\n".join([f"{title}:", *lines])] * bool(items)
        return "\n\n".join(blocks)

    __repr__ = __str__

    def _table(self) -> str:
        rows = [["layer", "parameters", "weight rms", "gradient rms", "largest", ""]]
        for layer in self.layers:
            sizes = layer.weight_size, layer.gradient_size, layer.largest_gradient
            numbers = [number(size, 3) for size in sizes]
            rows.append([layer.name, f"{layer.parameters:,}", *numbers, layer.flag])
        widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
        return "\n".join(
            "  ".join(
                f"{x:{side}{n}}" for x, side, n in zip(row, "<>>>><", widths, strict=True)
            ).rstrip()
            for row in rows
        )
