"""One recorded call of a function, and the linear maps that its derivative gives."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from tinygrad_bp import tree
from tinygrad_bp.engine import (
    Node,
    Value,
    apply,
    as_operand,
    current_mode,
    recorded_sweep,
    require_no_nan,
    switched,
    value_from,
)
from tinygrad_bp.engine.discard import Live
from tinygrad_bp.engine.intake import holds_nodes, stored
from tinygrad_bp.engine.node import ancestors, call_of, next_serial
from tinygrad_bp.engine.sweep import gradients
from tinygrad_bp.errors import InputError, ShapeError
from tinygrad_bp.ops import elementwise, identity


class Recording:
    """The graph from some inputs to the outputs of `function(*inputs)`.

    The inputs are wrapped in fresh nodes and only later nodes are swept, so recordings nest.
    """

    def __init__(self, function: Callable[..., Sequence[Any]], inputs: Sequence[Any]) -> None:
        self.start = next_serial()
        self.keeps_graph = current_mode().recording
        with switched(recording=True, transforming=True):
            self.inputs = [value_from(as_operand(x, "grad"), identity.copy) for x in inputs]
            self.outputs = [_as_result(output) for output in function(*self.inputs)]
        # The nodes that gradients pass through, and whether Values from outside took part.
        self._reached, self.nested = self._paths()
        self.order = list(self._reached)[::-1]

    def _paths(self) -> tuple[dict[Any, None], bool]:
        roots = [output for output in self.outputs if isinstance(output, Value)]
        nested = any(root._serial < self.start for root in roots)
        reached = dict.fromkeys(self.inputs)
        for node in reversed(ancestors(roots, Value, self.start)):
            call = node._call
            for operand in (node._a, node._b) if call is None else call[0]:
                if isinstance(operand, Value):
                    if operand in reached:
                        reached[node] = None
                    elif operand._serial < self.start:
                        nested = True
        return reached, nested and self.keeps_graph

    @property
    def symbolic(self) -> bool:
        """Whether the saved numbers won't do, because something outside is watching the sweep."""
        return self.nested or current_mode().tracing

    def pull_back(self, seeds: Sequence[Any]) -> list[Any]:
        """The inputs' gradients, given the outputs'."""
        grads = self.sweep(seeds, self.symbolic)
        if current_mode().hasty:
            require_no_nan(grads)
        return grads

    def sweep(self, seeds: Sequence[Any], symbolic: bool, masked: bool = False) -> list[Any]:
        """As `pull_back`, on the graph's nodes if `symbolic`, and otherwise on its numbers.

        If `masked`, the seeds' zeros count as discarded elements.
        """
        given: dict[Any, Any] = {}
        for output, seed in zip(self.outputs, seeds, strict=True):
            if isinstance(output, Value) and output in self._reached:
                given[output] = given[output] + seed if output in given else seed
        live: Any = {node: Live(seed != 0) for node, seed in given.items()} if masked else {}
        live = live if current_mode().hasty is None else None
        if symbolic or live or any(isinstance(seed, Node) for seed in given.values()):
            grads = recorded_sweep(self.order, given, live, on_nodes=symbolic)
        else:
            grads = gradients(self.order, given, self.inputs)
        return [zeros_like(x) if grads[x] is None else grads[x] for x in self.inputs]

    def transposed(self) -> "Recording":
        """The recording of the pullback. As that is linear, its own pullback is forward mode."""
        symbolic = self.symbolic
        with switched(recording=self.keeps_graph):
            seeds = [np.ones(np.shape(y), _float_type(y)) for y in self.outputs]
            return Recording(lambda *seeds: self.sweep(seeds, symbolic), seeds)

    def export(self, x: Any, nested: bool | None = None) -> Any:
        """A result as the caller gets it: a Value only if it depends on the caller's Values."""
        if isinstance(x, Value):
            if self.nested if nested is None else nested:
                return x
            x = apply(identity.detach, x)
        return np.array(x) if type(x) is np.ndarray and x.ndim else stored(x)

    def export_aside(self, aside: Any) -> Any:
        """The same for a nest of results that were not differentiated."""

        def export(x: Any) -> Any:
            x = as_operand(x, "aux") if holds_nodes(x) else x
            if not isinstance(x, Value):
                return x
            return self.export(x, self.keeps_graph and self._needs_earlier(x))

        return tree.map_leaves(export, aside)

    def _needs_earlier(self, x: Value) -> bool:
        operands = (y for node in ancestors([x], Value, self.start) for y in call_of(node)[0])
        return any(isinstance(y, Value) and y._serial < self.start for y in (x, *operands))


def _as_result(output: Any) -> Any:
    if output is None:
        raise InputError("The function to differentiate returned None. Return its result.")
    return as_operand(output, "The function's result")


def _float_type(x: Any) -> Any:
    return x.dtype if isinstance(x, Value) else np.dtype(np.float64)


def zeros_like(x: Any) -> Any:
    """Plain zeros with the shape of `x`."""
    return np.zeros(getattr(x, "shape", ()), _float_type(x))[()]


def seed_for(x: Any, seed: Any, what: str) -> Any:
    """A cotangent or tangent from the user, checked against the node that it belongs to."""
    seed = as_operand(seed, f"A {what}")
    if np.shape(seed) != np.shape(x):
        raise ShapeError(f"Expected a {what} of shape {np.shape(x)}, but got {np.shape(seed)}.")
    return apply(elementwise.cast, seed, dtype=_float_type(x))
