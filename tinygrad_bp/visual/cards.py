"""What one node of the gradient graph shows."""

import math
from collections import Counter
from typing import Any

import numpy as np

from tinygrad_bp.engine.sweep import Gradients
from tinygrad_bp.ops.identity import unrecorded
from tinygrad_bp.visual.folding import Group
from tinygrad_bp.visual.formulas import expression
from tinygrad_bp.visual.outline import Box, Outline, Result
from tinygrad_bp.visual.style import GRADIENT_INK, INK, MUTED, VALUE_INK, cell, span, table
from tinygrad_bp.visual.text import count, grid, is_finite, printable, rms, shape_text, summary


class Card:
    """A group's title and rows of numbers, and the size of the gradient that colours it."""

    def __init__(self, group: Group, outline: Outline, grads: Gradients, digits: int) -> None:
        self.digits, self.grads = digits, grads
        self.rows: list[list[str]] = []
        members, last = group.members, group.members[-1]
        self.stacked = len(members) > 1 or group.layer is not None
        self.leaf = not any(member.op for member in members)
        if group.layer:
            leaves = [member for member in members if not member.op]
            self._title(layer_title(group.layer, outline))
            self._note(f"gives {last.name} {shape_text(last.value)}")
            self._numbers([last])
            if leaves:
                self._note(count(sum(np.size(leaf.value) for leaf in leaves), "parameter"))
                self._row("grad", self._gradient(leaves), GRADIENT_INK, in_full=False)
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
        faulty = not all(
            is_finite(x.value) and (grads[x.node] is None or is_finite(grads[x.node]))
            for x in members
        )
        self.size = math.nan if faulty else self.size

    def label(self) -> str:
        """The card as a Graphviz label."""
        return f"<{table(self.rows, cellpadding=1)}>"

    def _title(self, markup: str) -> None:
        self.rows.append([cell(markup, colspan=2, align="left")])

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
        bold = colour == GRADIENT_INK
        if data is None:
            content = span("not computed", MUTED, 9)
        elif in_full and (rows := grid(data, self.digits)):
            content = table(
                [cell(span(" " * 2 * (i > 0) + x, colour, 11, bold), align="right")
                 for i, x in enumerate(row)]
                for row in rows
            )  # fmt: skip
        else:
            lines = summary(data, min(self.digits, 3))
            content = table([cell(span(x, colour, 11, bold), align="right")] for x in lines)
        key = cell(span(f"{name} ", MUTED, 9), align="left")
        self.rows.append([key, cell(content, align="right")])


def pooled(tensors: list[Any]) -> Any:
    """The only tensor, or all their elements in one row."""
    return tensors[0] if len(tensors) == 1 else np.concatenate(tensors, axis=None)


def layer_title(box: Box, outline: Outline) -> str:
    """A layer's name and class, as markup."""
    kind, name = printable(type(box.module).__name__), outline.names.of_module(box.module)
    return span(name or kind, INK, 12, bold=True) + (span(f"  {kind}", MUTED, 11) if name else "")
