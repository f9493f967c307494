"""`audit`: which step of a hand-written backward pass is wrong, and why."""

import math
from collections import defaultdict
from collections.abc import Mapping
from numbers import Real
from typing import Any

import numpy as np

from tinygrad_bp.checks.audit_report import AuditReport, Entry
from tinygrad_bp.checks.claims import Claims
from tinygrad_bp.checks.diagnosis import Diagnosis
from tinygrad_bp.checks.replay import Graph
from tinygrad_bp.checks.subject import plain
from tinygrad_bp.engine import Value, current_mode, refusal
from tinygrad_bp.engine.node import scope_of
from tinygrad_bp.errors import GradientError, InputError, RangeError, ShapeError
from tinygrad_bp.nn import Module
from tinygrad_bp.ops import identity


def audit(loss: Value, claims: Mapping[Any, Any], *, factor: float = 1.0) -> AuditReport:
    """Check hand-derived gradients of `loss`, and name the slip behind the first wrong one.

    `claims` maps a label or a Value to `factor` times ∂loss/∂node, exact or rounded to a few
    digits. Deltas have `factor=-1`, and weight changes minus the learning rate. No `.grad` changes.

    >>> z = Value([0.5, -1.0], label="z")
    >>> a = bp.sigmoid(z)
    >>> report = audit(np.sum(a**2), {"z": 2 * a.data})
    >>> report.ok, report.first_wrong, report.causes
    (False, 'z', ['missing-derivative'])
    """
    if current_mode().tracing:
        raise refusal("run audit", "Call it outside the function.")
    if not isinstance(loss, Value):
        raise InputError(f"audit needs the loss as a Value, but got {type(loss).__name__}.")
    if loss.size != 1:
        raise ShapeError(f"audit needs a loss that is one number, not shape {loss.shape}. Sum it.")
    if loss._op is identity.unrecorded:
        raise GradientError("audit needs a recorded loss, but this one was made under no_grad().")
    if not isinstance(claims, Mapping) or not claims:
        raise InputError('audit needs a dict of gradients by label or Value, such as {"z": dz}.')
    if not isinstance(factor, Real) or not factor or not math.isfinite(factor):
        raise RangeError(f"factor must be a finite number other than 0, but got {factor!r}.")
    graph = Graph(loss)
    names, entries = _Names(graph), dict[Value, Entry]()
    for count, (key, claim) in enumerate(claims.items()):
        node = names.find(key)
        names.paths.setdefault(node, f"key {count}")
        name = names(node) if isinstance(key, Value) else str(key)
        if node in entries:
            raise InputError(f"There are two claims for {name}.")
        if np.isnan(graph.right[node]).any():
            raise GradientError(f"The gradient of {name} is NaN. bp.diagnose(loss) shows why.")
        numbers = plain(claim, f"The claim for {name}")
        numbers = numbers.astype(numbers.dtype if numbers.dtype.kind == "f" else float)
        if numbers.squeeze().shape == graph.right[node].squeeze().shape:
            numbers = numbers.reshape(node.shape)
        entries[node] = Entry(key, name, numbers, np.asarray(float(factor) * graph.right[node]))
    entries = {node: entries[node] for node in sorted(entries, key=graph.finished_at)}
    with np.errstate(all="ignore"):
        judged = Claims(graph, entries, float(factor))
        if judged.with_status("wrong"):
            Diagnosis(judged, names).run()
    return AuditReport(list(entries.values()))


class _Names:
    """Nodes by label, or for a model's parameters by path, and the other way round."""

    def __init__(self, graph: Graph) -> None:
        self.graph, self.paths = graph, dict[Value, str]()
        self.nodes: dict[str, list[Value]] = defaultdict(list)
        owners: dict[int, Module] = {}
        for node in graph.order:
            if node.label is not None:
                self.nodes[node.label].append(node)
            if (scope := scope_of(node)) and isinstance(scope.owner, Module):
                owners[id(scope.owner)] = scope.owner
        for model in owners.values():  # Outer ones come first, as they return last.
            for path, parameter in model.named_parameters().items():
                if parameter in graph.right and parameter not in self.paths:
                    self.paths[parameter] = path
                    if parameter.label != path:
                        self.nodes[path].append(parameter)

    def __call__(self, node: Value) -> str:
        kind = node._op.name if node in self.graph.steps and node._op else "Value"
        return str(node.label or self.paths.get(node) or f"an unlabelled {kind}{node.shape or ''}")

    def find(self, key: Any) -> Value:
        """The one node that a claim's key stands for."""
        if isinstance(key, Value):
            if key not in self.graph.right:
                raise InputError(
                    f"The loss was not computed from {self(key)}. Use the Values of the same "
                    "forward pass."
                )
            return key
        found = self.nodes.get(key, [])
        if len(found) > 1:
            raise InputError(f"{len(found)} nodes are labelled {key!r}. Use the Value as the key.")
        if not found:
            labels = ", ".join(map(repr, list(self.nodes)[:20])) or "none"
            raise InputError(
                f"No node behind the loss is labelled {key!r}. Set node.label, or use the Value as "
                f"the key. The labels are: {labels}."
            )
        return found[0]
