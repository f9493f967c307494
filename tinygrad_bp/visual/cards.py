"""What one node of the gradient graph shows."""

from collections import Counter
from typing import Any

import numpy as np

from tinygrad_bp.engine.sweep import Gradients
from tinygrad_bp.ops.identity import unrecorded
from tinygrad_bp.visual.folding import Group
from tinygrad_bp.visual.formulas import expression
from tinygrad_bp.visual.outline import Box, Outline, Result
from tinygrad_bp.visual.style import GRADIENT_INK, INK, MUTED, VALUE_INK, cell, span, table
from tinygrad_bp.visual.text import (
    count,
    grid,
    is_finite,
    pooled,
    printable,
    rms,
    shape_text,
    summary,
)


class Card:
    """A group's title and rows of numbers, and the size of the gradient that colours it."""

    def __init__(self, group: Group, outline: Outline, grads: Gradients, digits: int) -> None:
        self.digits, self.grads = digits, grads
        self.rows: list[list[str]] = []  # Markup: one cell across the card, or a key and numbers.
        members, last = group.members, group.members[-1]
        self.stacked = len(members) > 1 or group.layer is not None
        self.size: float | None = None
        self.leaf = not any(member.op for member in members)
        if group.layer:
            leaves = [member for member in members if not member.op]
            self._title(layer_title(group.layer, outline))
            self._note(f"gives {last.name} {shape_text(last.value)}")
            self._numbers([last])
            if leaves:
                self._note(count(sum(np.size(leaf.value) for leaf in leaves), "parameter"))
                grad = self._gradient(leaves)
                self._row("grad", grad, GRADIENT_INK, in_full=False)
                self.size = self.size if grad is None or is_finite(grad) else rms(grad)
        elif self.stacked:
            self._describe(members)
            self._numbers(members)
        else:
            title = span(last.name, INK if last.named else MUTED, 12, bold=last.named)
            if last.op:
                title += span(f" = {expression(last, outline, digits)}", INK, 12)
            if shape := shape_text(last.value):
                title += span(f"  {shape}", MUTED, 9)
            self._title(title)
            if last.node._op is unrecorded:
                self._note("made under no_grad")
            self._numbers(members)
        self.bad_value = not all(is_finite(member.value) for member in members)

    def label(self) -> str:
        """The card as a Graphviz label."""
        columns = max(map(len, self.rows))

        def cells(first: str, *numbers: str) -> list[str]:
            if not numbers:
                return [cell(first, colspan=columns, align="left")]
            spans = [columns - len(numbers)] + [1] * (len(numbers) - 1)
            return [cell(first, align="left")] + [
                cell(x, colspan=n, align="right") for x, n in zip(numbers, spans, strict=True)
            ]

        return f"<{table((cells(*row) for row in self.rows), cellpadding=1)}>"

    def _title(self, markup: str) -> None:
        self.rows.append([markup])

    def _note(self, text: str) -> None:
        self._title(span(text, MUTED, 9))

    def _describe(self, members: list[Result]) -> None:
        ops = Counter(printable(member.op) for member in members).most_common()
        if self.leaf:
            title = f"{len(members):,} leaves"
        else:
            title = f"{len(members):,} × {ops[0][0]}" if len(ops) == 1 else ""
        self._title(span(title or count(len(members), "operation"), INK, 12, bold=True))
        if len(ops) > 1:
            self._note(", ".join([name for name, _ in ops[:3]] + ["…"] * (len(ops) > 3)))
        if names := [member.name for member in members if member.named]:
            self._note(names[0] if len(names) == 1 else f"{names[0]} … {names[-1]}")

    def _gradient(self, members: list[Result]) -> Any:
        grads = [self.grads[x.node] for x in members if self.grads[x.node] is not None]
        return pooled(grads) if grads else None

    def _numbers(self, members: list[Result]) -> None:
        grad = self._gradient(members)
        self.size = None if grad is None else rms(grad)
        self._row("value", pooled([x.value for x in members]), VALUE_INK, len(members) == 1)
        self._row("grad", grad, GRADIENT_INK, len(members) == 1)

    def _row(self, name: str, data: Any, colour: str, in_full: bool) -> None:
        key = span(name, MUTED, 9)
        if data is None:
            self.rows.append([key, span("not computed", MUTED, 9)])
            return
        rows = grid(data, self.digits) if in_full else None
        if rows is None:
            parts = summary(data, min(self.digits, 3))
            rows = [parts[:2], parts[2:]]
        for row in filter(None, rows):
            numbers = (span(f"  {x}", colour, 11, bold=colour == GRADIENT_INK) for x in row)
            self.rows.append([key, *numbers])
            key = ""


def layer_title(box: Box, outline: Outline) -> str:
    """A layer's name and class, as markup."""
    kind, name = printable(type(box.module).__name__), outline.names.of_module(box.module)
    return span(name or kind, INK, 12, bold=True) + (span(f"  {kind}", MUTED, 11) if name else "")
