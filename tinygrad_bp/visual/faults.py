"""Finds the operation that first made a NaN or an infinity."""

from dataclasses import dataclass
from typing import Any, Literal

import numpy as np

from tinygrad_bp.engine import Value
from tinygrad_bp.engine.discard import Live, pull_live
from tinygrad_bp.engine.node import NO_CALL, call_of, is_leaf, output_of
from tinygrad_bp.engine.sweep import saved_arguments
from tinygrad_bp.ops import ARRAYS
from tinygrad_bp.visual.backward import Backward
from tinygrad_bp.visual.formulas import expression
from tinygrad_bp.visual.outline import Outline, scopes
from tinygrad_bp.visual.text import index_text, is_finite, number, printable, tensor

_MOST_INPUTS = 4
_ADVICE = {
    "log": "log needs a positive input. For probabilities, use log_softmax or a loss on logits.",
    "sqrt": "sqrt needs an input above 0 for a finite slope. Add a small constant inside it.",
    "exp": "exp overflows for large inputs. Use softmax, logsumexp, sigmoid or softplus.",
    "divide": "Keep the divisor away from 0, and both operands finite.",
}


@dataclass(frozen=True)
class Fault:
    """Where a NaN or an infinity was first made.

    `op` is the primitive, and is empty for a leaf. `element` indexes the op's result, or for a
    backward fault that is not elementwise, the operand. `inputs` are the operands' numbers at that
    element, or the whole operands where an element depends on many.
    """

    phase: Literal["forward", "backward"]
    op: str
    name: str
    element: tuple[int, ...]
    value: float
    inputs: tuple[Any, ...]
    line: str
    description: str

    def __str__(self) -> str:
        return self.description


def _bad(x: Any) -> Any:
    return ~np.isfinite(x)


def _first(mask: Any) -> tuple[int, ...]:
    return tuple(map(int, np.unravel_index(np.argmax(mask), np.shape(mask))))


def forward_faults(outline: Outline) -> list[Fault]:
    """The origin of a bad loss and, if that is an infinity that became NaN, where it did."""
    first = forward_fault(outline, outline.root.node)
    if first is None or np.isnan(first.value):
        return [first] if first else []
    later = forward_fault(outline, outline.root.node, bad=np.isnan)
    return [first, later] if later else [first]


@np.errstate(all="ignore")
def forward_fault(outline: Outline, node: Any, mask: Any = True, bad: Any = _bad) -> Fault | None:
    """The origin of this node's bad elements. Those that were discarded on the way don't count."""
    blamed = {node: bad(output_of(node)) & mask}
    origin = None
    for node in outline.order:
        mask = blamed.pop(node, None)
        if mask is None or not mask.any():
            continue
        made = mask
        operands, saved, _ = NO_CALL if is_leaf(node) else call_of(node)
        for position, operand in enumerate(operands):
            if isinstance(operand, Value) and not is_finite(saved[position]):
                guilty = _guilty(node, position, mask, bad)
                blamed[operand] = blamed.get(operand, False) | guilty
                made = made & ~(guilty if node._op.kind == "elementwise" else np.any(guilty))
        if made.any():
            origin = node, made
    return None if origin is None else _forward_report(outline, *origin, bad)


def _guilty(node: Any, position: int, mask: Any, is_bad: Any) -> Any:
    """The operand's bad elements that reach these elements of the result."""
    out, inputs = saved_arguments(node)
    if node._op.variadic:
        return node._op.pull(position, ARRAYS, mask, out, inputs, call_of(node)[2]) & is_bad(
            inputs[position]
        )
    op, bad = node._op, is_bad(inputs[position])
    if op.kind == "opaque" or not op.differentiates(position) or np.size(bad) == 1 == np.size(out):
        keeps = op.keeps[position] if op.keeps else None
        return bad & np.any(keeps(ARRAYS, out, *inputs, **call_of(node)[2])) if keeps else bad
    ones = np.ones_like(out)
    _, live = pull_live(op, position, ARRAYS, ones, out, inputs, call_of(node)[2], Live(mask))
    return bad if live is None else bad & live.mask


def _forward_report(outline: Outline, node: Any, mask: Any, bad: Any) -> Fault:
    element, result = _first(mask), outline.result_of[node]
    value = float(np.asarray(result.value if is_leaf(node) else output_of(node))[element])
    if is_leaf(node):
        place = f"{result.name}{index_text(element) if element else ''}"
        text = f"{place} is already {number(value, 7)} before the forward pass.\n  "
        text += "Check the data or, for a parameter, the last update and the learning rate."
        return Fault("forward", "", result.name, element, value, (), "", text)
    pairs = zip(call_of(node)[0], _inputs_at(node, element), strict=True)
    carried = any(np.any(bad(data)) for x, data in pairs if not isinstance(x, Value))
    how = "came in with a constant operand of" if carried else "was first made by"
    headline = f"{number(value, 7)} {how} {printable(node._op.name)}, in the forward pass."
    advice = "Check that constant's data." if carried else _ADVICE.get(node._op.name, "")
    return _report("forward", outline, node, mask, value, headline, [], advice)


@np.errstate(all="ignore")
def backward_faults(backward: Backward) -> list[Fault]:
    """The origin of a bad gradient that reaches a leaf, after any bad value that caused it."""
    outline, grads = backward.outline, backward.grads
    spoilt = {x for x in outline.order if is_leaf(x) and not _fine(grads[x])}
    if not spoilt:
        return []
    edges: list[tuple[Any, int, Any]] = []

    def note(node: Any, position: int, upstream: Any, contribution: Any) -> None:
        if not is_finite(contribution):
            edges.append((node, position, contribution))

    backward.watch(note)
    leading = []
    for edge in reversed(edges):
        if call_of(edge[0])[0][edge[1]] in spoilt:
            spoilt.add(edge[0])
            leading.append(edge)
    latest = max(spoilt, key=lambda node: node._serial)
    if not is_finite(grads[latest]):
        # No bad contribution led here. Every one was finite, and so their sum overflowed.
        return [_unexplained(outline, latest, grads[latest])]
    node, position, flow = leading[-1]
    return _backward_report(outline, node, position, flow, grads[node])


def _fine(grad: Any) -> bool:
    return grad is None or is_finite(grad)


def _unexplained(outline: Outline, node: Any, grad: Any) -> Fault:
    name, element = outline.result_of[node].name, _first(_bad(grad))
    value = float(np.asarray(grad)[element])
    cause = "the seed" if node is outline.root.node else "adding up its finite contributions"
    text = f"{number(value, 7)} in the gradient of {name} came from {cause}, in the backward pass."
    return Fault("backward", "", name, element, value, (), _line(node), text)


def _backward_report(outline: Outline, node: Any, position: int, flow: Any, g: Any) -> list[Fault]:
    (out, inputs), (operands, _, params) = saved_arguments(node), call_of(node)
    op, mask, shown = node._op, _bad(flow), flow
    if op.kind == "elementwise":
        # Before the sum over broadcast axes, so that the element is one of the result's.
        pulled = op.pull(position, ARRAYS, np.asarray(g)[()], out, inputs, params)
        mask = np.broadcast_to(mask, np.shape(out))
        exact = mask & _bad(pulled)
        mask, shown = (exact, pulled) if exact.any() else (mask, flow)
    element = _first(mask)
    value = float(np.broadcast_to(shown, np.shape(mask))[element])
    upstream = np.asarray(g)[element] if op.kind == "elementwise" else g
    headline = (
        f"{number(value, 7)} was first made by the derivative of {printable(op.name)}, "
        "in the backward pass."
    )
    receiver = _operand_name(outline, node, operands[position])
    rows = [("upstream", tensor(upstream, 7)), ("sent back", f"{number(value, 7)}, to {receiver}")]
    fault = _report(
        "backward", outline, node, mask, value, headline, rows, _ADVICE.get(op.name, "")
    )
    suspects = [(node, mask if op.kind == "elementwise" else True)]
    suspects += [(x, True) for x, at in zip(operands, _inputs_at(node, element), strict=True)
                 if isinstance(x, Value) and not is_finite(at)]  # fmt: skip
    cause = next(filter(None, (forward_fault(outline, *suspect) for suspect in suspects)), None)
    return [cause, fault] if cause else [fault]


def _inputs_at(node: Any, element: tuple[int, ...]) -> tuple[Any, ...]:
    saved = call_of(node)[1]
    if node._op.kind != "elementwise":
        return tuple(np.array(x) for x in saved)
    return tuple(np.broadcast_to(x, np.shape(output_of(node)))[element].item() for x in saved)


def _line(node: Any) -> str:
    return next((scope.line for scope in scopes(node) if scope.line), "")


def _operand_name(outline: Outline, node: Any, operand: Any) -> str:
    if not isinstance(operand, Value):
        return outline.names.of_array(operand) or "a constant"
    source = outline.result_of[operand]
    hidden = source is outline.result_of[node] and operand._op
    return f"its {printable(hidden.name)}" if hidden else source.name


def _report(
    phase: Literal["forward", "backward"],
    outline: Outline,
    node: Any,
    mask: Any,
    value: float,
    headline: str,
    details: list[tuple[str, str]],
    advice: str,
) -> Fault:
    result, element = outline.result_of[node], _first(mask)
    inputs = _inputs_at(node, element)
    rows = [("in", f"{result.name} = {expression(result, outline, 7)}")]
    if result.box:
        module = result.box.module
        rows.append(("layer", outline.names.of_module(module) or type(module).__name__))
    if element:
        share = f"{np.count_nonzero(mask):,} of {np.size(mask):,}"
        rows.append(("element", f"{index_text(element)} (bad elements: {share})"))
    for operand, data in list(zip(call_of(node)[0], inputs, strict=True))[:_MOST_INPUTS]:
        rows.append(("input", f"{_operand_name(outline, node, operand)} = {tensor(data, 7)}"))
    line = _line(node)
    rows += [
        *details,
        ("line", line or "not noted: compute the loss inside `with bp.trace_lines():`"),
    ]
    lines = [headline, *(f"  {label:11}{text}" for label, text in rows), f"  {advice}"]
    description = "\n".join(lines).rstrip()
    return Fault(phase, node._op.name, result.name, element, value, inputs, line, description)
