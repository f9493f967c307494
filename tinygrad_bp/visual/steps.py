"""The backward pass as a list of steps, and each step's arithmetic as rows to print."""

from collections import defaultdict
from dataclasses import dataclass
from itertools import islice, pairwise
from typing import Any, NamedTuple

import numpy as np

from tinygrad_bp.visual.backward import Backward
from tinygrad_bp.visual.formulas import ON_LEFT, SCALED, expression, local_derivative
from tinygrad_bp.visual.outline import Edge, Result
from tinygrad_bp.visual.text import count, grid, is_finite, tensor

_MOST_TERMS = 6


class Row(NamedTuple):
    """A line of arithmetic. Its parts are text, numbers and tensors; the last is the answer."""

    label: str
    parts: list[Any]

    def pieces(self, digits: int) -> list[str]:
        """The parts as text, with brackets around a negative number that follows an operator."""
        texts = [x if isinstance(x, str) else tensor(x, digits) for x in self.parts]
        return [
            f"({text})" if text[:1] == "-" and before.endswith((" + ", " × ", " @ ")) else text
            for before, text in pairwise(["", *texts])
        ]

    def text(self, digits: int) -> str:
        """The line, without its label."""
        return "".join(self.pieces(digits))


@dataclass(frozen=True, eq=False)
class Step:
    """The chain rule along one edge, from `result` back to `operand`.

    `local` is None where the local derivative is a Jacobian that is never built. `gradient` is the
    operand's whole gradient on the last step that adds to it, and None before.
    """

    result: str
    operand: str
    upstream: Any
    local: Any
    formula: str
    contribution: Any
    gradient: Any
    title: str
    rows: list[Row]

    def __repr__(self) -> str:
        return f"<step: {self.title}>"


def flowing_edges(backward: Backward) -> list[Edge]:
    """The edges that carry a gradient, in the order of the sweep."""
    return [
        edge
        for result in reversed(backward.outline.results)
        if result.op and backward.grads[result.node] is not None
        for edge in result.inputs
        if any(
            node._op.differentiates(position) and backward.grads[node] is not None
            for node, position in edge.uses
        )
    ]


def derivative(backward: Backward, result: Result) -> str:
    """Such as `∂loss/∂w`."""
    return f"∂{backward.outline.root.name}/∂{result.name}"


def make_steps(backward: Backward, edges: list[Edge], most: int, digits: int) -> dict[Edge, Step]:
    """The steps for the first `most` of these edges."""
    paths: dict[Result, int] = defaultdict(int)
    for edge in edges:
        paths[edge.source] += 1
    flows = backward.contributions(edges[:most])
    arrived: dict[Result, list[Any]] = defaultdict(list)
    steps = {}
    for edge in islice(edges, most):
        arrived[edge.source].append(flows[edge])
        steps[edge] = _step(backward, edge, arrived[edge.source], paths[edge.source], digits)
    return steps


def _step(backward: Backward, edge: Edge, arrived: list[Any], paths: int, digits: int) -> Step:
    source, target, flow = edge.source, edge.target, arrived[-1]
    upstream, local = backward.grads[target.node], local_derivative(edge, backward.outline, digits)
    rows = [Row("upstream", [f"{derivative(backward, target)} = ", upstream])]
    if local.rule:
        rows.append(Row("rule", [f"{local.rule}, where out stands for {target.name}"]))
    if local.joint:
        # A constant formula would only repeat the number.
        constant = (
            np.size(local.value) == 1 and local.formula.lstrip("−").replace(".", "").isdigit()
        )
        forms = [] if constant else [local.formula, local.worked]
        name = [f"∂{target.name}/∂{source.name}"] * (local.joint == SCALED)
        rows.append(Row("local", [" = ".join([*name, *filter(None, forms), ""]), local.value]))
        rows.append(Row("contribution", _product(local.joint, upstream, local.value, flow)))
    else:
        formula = local.formula or f"upstream, through the rules of {target.op}"
        rows.append(Row("contribution", [f"{formula} = ", flow]))

    gradient = backward.grads[source.node] if len(arrived) == paths else None
    total = f"{derivative(backward, source)} = "
    if gradient is None:
        waiting = count(paths - len(arrived), "more path")
        rows.append(Row("waiting", [f"{derivative(backward, source)} needs {waiting}"]))
    elif paths == 1:
        rows.append(Row("gradient", [total, gradient]))
    else:
        terms = [part for term in arrived for part in (" + ", term)][1:]
        terms = terms if paths <= _MOST_TERMS else [*terms[:4], "… + ", flow]
        rows.append(Row(f"sum of {paths} paths", [total, *terms, " = ", gradient]))

    title = f"{target.name} = {expression(target, backward.outline, digits)}, back to {source.name}"
    if sum(other.source is source for other in target.inputs[:_MOST_TERMS]) > 1:
        title += f" (operand {edge.uses[0][1] + 1})"
    upstream, factor, flow, gradient = map(_own, (upstream, local.value, flow, gradient))
    return Step(
        target.name, source.name, upstream, factor, local.formula, flow, gradient, title, rows
    )


def _product(joint: str, upstream: Any, local: Any, flow: Any) -> list[Any]:
    sign = " × " if joint == SCALED else " @ "
    pair = [local, sign, upstream] if joint == ON_LEFT else [upstream, sign, local]
    if joint == SCALED and np.size(local) != np.size(flow):
        return [f"{joint}, summed over the broadcast axes = ", flow]
    if joint == SCALED and np.size(upstream) > 1 and np.shape(upstream) != np.shape(local):
        return [f"{joint}, with upstream repeated along the reduced axes = ", flow]
    if joint == SCALED and not is_finite(local) and is_finite(flow):
        return [f"{joint}, but 0 for elements that were discarded = ", flow]
    if grid(upstream, 1) and grid(local, 1):
        return [f"{joint} = ", *pair, " = ", flow]
    return [f"{joint} = ", flow]


def _own(x: Any) -> Any:
    """A float, or an array that is not the graph's."""
    return x if x is None else np.array(x) if np.ndim(x) else float(x)
