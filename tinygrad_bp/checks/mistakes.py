"""The slips that people make in a backward pass, and where in a graph each could be made."""

from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import cache
from typing import Any

import numpy as np

from tinygrad_bp.checks.replay import Edge, Edit, Graph, Mistake, Pull, Step, unbroadcast
from tinygrad_bp.engine import Value, apply, switched
from tinygrad_bp.engine.node import ancestors, call_of, is_leaf, scope_of
from tinygrad_bp.engine.sweep import sweep
from tinygrad_bp.ops.elementwise import divide, multiply
from tinygrad_bp.ops.reductions import matmul
from tinygrad_bp.ops.structure import VIEWS, gather

_LONGEST_ACTIVATION = 12  # In primitives: enough for a softmax or a GELU that is written out.
# A mistake, and what it has in common with those that the same line of code would make.
Site = tuple[Mistake, tuple[Any, ...]]


def _instead(function: Callable[[Any], Any]) -> Edit:
    return lambda pull: lambda g, inputs, rate: function(g)


def _after(function: Callable[[Any], Any]) -> Edit:
    def edit(pull: Pull) -> Pull:
        def edited(g: Any, inputs: Sequence[Any], rate: float) -> Any:
            pulled = pull(g, inputs, rate)
            return None if pulled is None else function(pulled)

        return edited

    return edit


def _with_operand(position: int, change: Callable[[Any, Any, float], Any]) -> Edit:
    def edit(pull: Pull) -> Pull:
        def edited(g: Any, inputs: Sequence[Any], rate: float) -> Any:
            inputs = list(inputs)
            inputs[position] = change(inputs[position], g, rate)
            return pull(g, inputs, rate)

        return edited

    return edit


def _only(axes: tuple[int, ...], end: int) -> Edit:
    """Take the first or last term of a sum along these axes of the upstream gradient."""

    def one_term(g: Any) -> Any:
        kept, key = (
            np.zeros_like(g),
            tuple(end if i in axes else slice(None) for i in range(g.ndim)),
        )
        kept[key] = g[key]
        return kept

    return lambda pull: lambda g, inputs, rate: pull(one_term(g), inputs, rate)


_DROP = _instead(lambda g: None)


def scaling(edges: list[Edge], factor: float) -> Mistake:
    """A stray factor on these edges."""
    return Mistake("scale", "", dict.fromkeys(edges, _after(lambda pulled: factor * pulled)), {})


class Catalogue:
    """Every mistake that could be made between the known gradients and some nodes."""

    def __init__(
        self, graph: Graph, ends: list[Value], known: Any, name: Callable[[Value], str]
    ) -> None:
        self.graph, self.name, self.steps = graph, name, graph.between(ends, known)
        self.inside = {*self.steps, *ends}
        self.singles = [mistake for end in ends for mistake, _ in self._at_the_end(end)]
        groups = defaultdict(list)
        for node in reversed(self.steps):
            step, sites = graph.steps[node], [*self._activations(node, known)]
            for position, operand in step.operands.items():
                if operand in self.inside:
                    sites += self._on_edge(node, step, position)
            if node not in known:
                sites += self._paths(node)
            for mistake, kind in sites:
                kinds = ((mistake.cause, kind, graph.layers[node]), (mistake.cause, kind))
                self.singles.append(replace(mistake, kinds=kinds if kind else ()))
                for key in self.singles[-1].kinds:
                    groups[key].append(self.singles[-1])
        merged = {tuple(group): _merge(group) for group in groups.values() if len(group) > 1}
        # The same mistake throughout a layer, or throughout the network.
        self.repeated = {key: merged.get(tuple(group)) for key, group in groups.items()}
        # Among few, the plainest description should win. Among many, the search may not finish.
        few = len(self.singles) < 60
        self.mistakes = [*self.singles * few, *merged.values(), *self.singles * (not few)]

    def widened(self, mistake: Mistake) -> list[Mistake]:
        """A mistake from a smaller catalogue, and its repetitions in this one."""
        return list(dict.fromkeys([mistake, *filter(None, map(self.repeated.get, mistake.kinds))]))

    def _operation(self, node: Value, start: Value | None = None) -> str:
        """What the user would call the step, or the steps from `start`, that made this node."""
        scope, step = scope_of(node), self.graph.steps[node]
        while scope and not isinstance(scope.owner, str):
            scope = scope.inner
        if scope and (start is None or start._serial <= scope.start):
            what = scope.owner
        elif start is None or start in set(step.operands.values()):
            what = step.op.name
        else:
            what = "function"
        return f"the {what}" + (f" that gives {node.label}" if node.label else "")

    def _at_the_end(self, end: Value) -> Iterator[Site]:
        edges, shape = self.graph.uses.get(end, []), end.shape
        here = dict.fromkeys(edges, end)
        if len(shape) > 1:
            flip = _after(lambda pulled: unbroadcast(pulled, shape).mT)
            yield Mistake("transpose", "it is transposed", dict.fromkeys(edges, flip), here), ()
        detail = "it is not summed over the axes along which it was broadcast"
        yield Mistake("missing-sum", detail, dict.fromkeys(edges, _after(np.asarray)), here), ()
        yield from self._paths(end)

    def _paths(self, node: Value) -> Iterator[Site]:
        edges = self.graph.uses.get(node, [])
        if len(edges) < 2:
            return
        used = f"{self.name(node)} is used {len(edges)} times, and"
        paths = {edge: f"{used} the path through {self._operation(edge[0])}" for edge in edges}
        for edge, path in paths.items():
            yield Mistake("missing-path", f"{path} is left out", {edge: _DROP}, {}), ()
        # What `=` in place of `+=` does, in a loop that runs either way.
        for which, rest in (("last", edges[1:]), ("first", edges[:-1])):
            detail = f"{used} only its {which} use is counted"
            yield Mistake("missing-path", detail, dict.fromkeys(rest, _DROP), {}), (which,)
        for edge, path in paths.items():
            yield Mistake("sign", f"{path} has the wrong sign", {edge: _after(np.negative)}, {}), ()

    def _on_edge(self, node: Value, step: Step, position: int) -> Iterator[Site]:
        edge, operand, what = (node, position), step.operands[position], self._operation(node)

        def site(cause: str, detail: str, edit: Edit, *kind: Any) -> Site:
            return Mistake(cause, detail, {edge: edit}, {}), (step.op, position, *kind)

        summed: tuple[int, ...] = ()
        if step.op.kind == "elementwise":
            padded = (1,) * (node.ndim - operand.ndim) + operand.shape
            summed = tuple(i for i, n in enumerate(padded) if n != node.shape[i])
            if not step.op.linear and (len(step.operands) > 1 or is_leaf(operand)):
                detail = f"the derivative of {what} is left out"
                yield site("missing-derivative", detail, _instead(np.asarray))
        elif step.op is matmul:
            summed = (node.ndim - 1 - position,)
            other = step.inputs[1 - position]
            if other.shape[-1] == other.shape[-2] > 1:
                flipped = _with_operand(1 - position, lambda x, g, rate: x.mT)
                yield site("transpose", f"a transpose is missing or extra in {what}", flipped)
            if operand in self.graph.steps and operand.shape[-1] == operand.shape[-2] > 1:
                detail = f"what comes back from {what} is transposed"
                yield site("transpose", detail, _after(lambda pulled: pulled.mT), "result")
        elif step.op is gather:
            detail = "repeated indices overwrite each other, where they should add up"
            yield site("missing-sum", detail, _instead(lambda g: _overwritten(step, g)))
        if any(node.shape[axis] > 1 for axis in summed):
            for which, end in (("first", 0), ("last", -1)):
                detail = f"only the {which} term of the sum back through {what} is taken"
                yield site("missing-sum", detail, _only(summed, end), which)
        if step.op in (matmul, multiply) and (weight := self._weight(step, 1 - position)):
            detail = f"it goes back through {self.name(weight[0])} after the update"
            yield site("updated-weights", detail, self._updated(node, 1 - position))

    def _weight(self, step: Step, position: int) -> list[Value]:
        """The leaf that this operand is, or is a view of. None is an empty list."""
        node = step.operands.get(position)
        while node is not None and node in self.graph.steps:
            inner = self.graph.steps[node]
            node = inner.operands[0] if inner.op in VIEWS else None
        return [] if node is None else [node]

    def _updated(self, node: Value, position: int) -> Edit:
        step, right = self.graph.steps[node], self.graph.right

        def updated(weight: Any, g: Any, rate: float) -> Any:
            if not rate:
                return weight
            # The update used the user's own upstream gradient, which may differ from ours.
            own = step.pull(position, g - right[node], step.inputs)
            return weight - rate * (right[step.operands[position]] + unbroadcast(own, weight.shape))

        return _with_operand(position, updated)

    def _activations(self, last: Value, known: Any) -> Iterator[Site]:
        """The mistakes in each function of one node that ends here, however many ops it has."""
        members, sources = list[Value](), {last}
        while len(members) < _LONGEST_ACTIVATION:
            node = max(sources, key=lambda source: source._serial)
            step = self.graph.steps.get(node)
            if step is None or step.op.kind == "matrix" or (members and node in known):
                return
            members.append(node)
            sources = (sources - {node}) | set(step.operands.values())
            if len(sources) == 1 and (first := next(iter(sources))) in self.inside:
                curved = not all(_affine(self.graph.steps[member]) for member in members)
                if (
                    first.shape == last.shape
                    and curved
                    and self.graph.steps[last].op.kind != "move"
                ):
                    yield from self._activation(first, members[::-1])

    def _activation(self, first: Value, members: list[Value]) -> Iterator[Site]:
        last, step = members[-1], self.graph.steps[members[-1]]
        what, kind = self._operation(last, first), tuple(member._op for member in members)
        edges: list[Edge] = [(last, position) for position in step.operands]

        def site(cause: str, detail: str, slope: Callable[[Any], Any]) -> Site:
            edits = dict.fromkeys(edges, _DROP) | {edges[0]: _instead(slope)}
            return Mistake(cause, detail, edits, {edges[0]: first}), kind

        @cache
        def fed_its_output() -> tuple[Value, Value]:
            copies = {first: Value(step.out)}
            with switched(recording=True):
                for member in members:
                    operands, saved, params = call_of(member)
                    given = [
                        copies[x] if isinstance(x, Value) and x in copies else data
                        for x, data in zip(operands, saved, strict=True)
                    ]
                    copies[member] = apply(self.graph.steps[member].op, *given, **params)
            return copies[first], copies[last]

        def at_output(g: Any) -> Any:
            start, end = fed_its_output()
            return np.asarray(sweep(ancestors([end], Value), {end: np.asarray(g)[()]})[start])

        yield site("missing-derivative", f"the derivative of {what} is left out", np.asarray)
        detail = f"the derivative of {what} is taken at its output, where it needs its input"
        yield site("derivative-at-output", detail, at_output)


def _affine(step: Step) -> bool:
    """Whether the step only shifts, moves or scales. Leaving out a constant factor is a scale."""
    if step.op.linear:
        return not step.op.keeps
    scales = step.op is multiply or (step.op is divide and 0 in step.operands)
    return scales and len(step.operands) == 1 and np.size(step.inputs[0 in step.operands]) == 1


def _overwritten(step: Step, g: Any) -> Any:
    total = np.zeros(step.inputs[0].shape)
    total[tuple(step.inputs[1:])] = g
    return total


def _merge(group: list[Mistake]) -> Mistake:
    edits = {edge: edit for mistake in group for edge, edit in mistake.edits.items()}
    targets = {edge: node for mistake in group for edge, node in mistake.targets.items()}
    others = "one other place" if len(group) == 2 else f"{len(group) - 1} other places"
    kinds = tuple(kind for kind in group[0].kinds if all(kind in m.kinds for m in group))
    detail = f"{group[0].detail} (and likewise in {others})"
    return Mistake(group[0].cause, detail, edits, targets, kinds)
