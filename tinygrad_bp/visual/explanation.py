"""`explain`: the backward pass step by step, for a terminal, a notebook or a browser."""

from collections.abc import Mapping
from os import PathLike
from pathlib import Path
from typing import Any

from tinygrad_bp.errors import RangeError
from tinygrad_bp.visual import page
from tinygrad_bp.visual.backward import Backward
from tinygrad_bp.visual.drawing import MAX_NODES, Drawing
from tinygrad_bp.visual.folding import Folding
from tinygrad_bp.visual.formulas import expression
from tinygrad_bp.visual.outline import Outline
from tinygrad_bp.visual.page import Section
from tinygrad_bp.visual.steps import Row, derivative, flowing_edges, make_steps
from tinygrad_bp.visual.text import checked_digits, count, tensor

_MOST_GRADIENTS = 24


def explain(
    root: Any,
    *,
    names: Mapping[str, Any] | None = None,
    expand: Any = False,
    seed: Any = None,
    max_steps: int = 200,
    digits: int = 7,
) -> "Explanation":
    """The backward pass from `root`, one edge at a time. It changes no `.grad`.

    `names` and `expand` are as in `draw`, and a tensor needs a `seed` as in `backward`. Steps after
    the first `max_steps` are counted but not written out.

    >>> x = Value(3.0, label="x")
    >>> print(explain(np.log(x)))
    The backward pass of loss = 1.098612, in 1 step
    ...
    Step 1: loss = log(x), back to x
      upstream      ∂loss/∂loss = 1
      local         ∂loss/∂x = 1 / x = 1 / 3 = 0.3333333
      contribution  upstream × local = 1 × 0.3333333 = 0.3333333
      gradient      ∂loss/∂x = 0.3333333
    ...
    """
    if not isinstance(max_steps, int) or max_steps < 1:
        raise RangeError(f"max_steps must be a whole number of at least 1, but got {max_steps!r}.")
    backward = Backward("explain", Outline("explain", root, names, expand), seed)
    return Explanation(backward, max_steps, checked_digits(digits))


class Explanation:
    """Print it, show it in a notebook, `save` it as a page, or read its `steps`."""

    def __init__(self, backward: Backward, max_steps: int, digits: int) -> None:
        self._backward, self._digits = backward, digits
        root = backward.outline.root
        edges = flowing_edges(backward)
        steps = make_steps(backward, edges, max_steps, digits)
        self.steps = list(steps.values())
        self._omitted = len(edges) - len(steps)
        self._title = (
            f"The backward pass of {root.name} = {tensor(root.value, digits)}, "
            f"in {count(len(edges), 'step')}"
        )
        seed = Row("seed", [f"{derivative(backward, root)} = ", backward.grads[root.node]])
        self._sections = [Section("Start", f"at {root.name}", [seed], root, known=root)]
        for i, (edge, step) in enumerate(steps.items(), 1):
            known = None if step.gradient is None else edge.source
            section = Section(f"Step {i}", step.title, step.rows, edge.target, (edge,), known)
            self._sections.append(section)
        self._sections.append(self._ending())

    def _ending(self) -> Section:
        backward = self._backward
        grads = backward.grads
        leaves = [x for x in backward.outline.results if not x.op and grads[x.node] is not None]
        rows = [
            Row("", [f"{derivative(backward, leaf)} = ", grads[leaf.node]])
            for leaf in leaves[:_MOST_GRADIENTS]
        ]
        if len(leaves) > len(rows):
            rows.append(Row("", [f"… and {len(leaves) - len(rows):,} more"]))
        title = "the gradients of the leaves"
        if self._omitted:
            title += f", after {count(self._omitted, 'more step')} (raise max_steps to see them)"
        return Section("End", title, rows)

    def _forward(self) -> list[Section]:
        outline = self._backward.outline
        sections = []
        for result in outline.results:
            if result.op and not self._omitted:
                operands = dict.fromkeys(edge.source for edge in result.inputs[:_MOST_GRADIENTS])
                rows = [Row("operand", [f"{x.name} = ", x.value]) for x in operands]
                rows.append(Row("result", [f"{result.name} = ", result.value]))
                title = f"{result.name} = {expression(result, outline, self._digits)}"
                sections.append(Section("Forward", title, rows, result, tuple(result.inputs)))
        return sections

    def __str__(self) -> str:
        blocks = [self._title]
        for section in self._sections:
            width = max((len(row.label) + 2 for row in section.rows if row.label), default=0)
            lines = [f"  {row.label:{width or ''}}{row.text(self._digits)}" for row in section.rows]
            blocks.append("\n".join([f"{section.heading}: {section.title}", *lines]))
        return "\n\n".join(blocks)

    __repr__ = __str__

    def _repr_html_(self) -> str:
        return page.notebook_view(self._title, self._sections, self._digits)

    def save(self, path: str | PathLike[str]) -> Path:
        """Write one self-contained page that steps through the graph. Returns its path."""
        drawing = Drawing(Folding(self._backward.outline, False, MAX_NODES), min(self._digits, 4))
        svg = drawing.picture(self._backward.grads, None).pipe("svg", encoding="utf-8")
        text = page.stepper(
            self._title, svg, drawing, self._forward(), self._sections, self._digits
        )
        path = Path(path)
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(text, encoding="utf-8")
        return path
