"""What an audit found, as data, as text and as a notebook's table."""

import html
import textwrap
from dataclasses import dataclass, field
from typing import Any

import numpy as np

_MAX_ROWS = 40
_HEADINGS = ("node", "verdict", "yours", "correct", "why")


@dataclass(eq=False)
class Entry:
    """The verdict on one claim: "right", "wrong" (a slip of its own) or "inherited"."""

    key: Any
    name: str
    claimed: Any
    correct: Any  # Times the audit's `factor`, so that it compares with `claimed`.
    status: str = "right"
    causes: list[str] = field(default_factory=list)
    detail: str = ""

    def cells(self) -> tuple[str, ...]:
        """The row of the table. For an array, it shows the element that is furthest off."""
        why = ", ".join(self.causes) or {"wrong": "no cause found"}.get(self.status, self.detail)
        if self.claimed.shape != self.correct.shape:
            shapes = f"shape {self.claimed.shape}", f"shape {self.correct.shape}"
            return self.name, self.status, *shapes, why
        if not self.claimed.size:
            return self.name, self.status, "", "", why
        with np.errstate(invalid="ignore"):
            size = abs(self.correct if self.status == "right" else self.claimed - self.correct)
        index = tuple(map(int, np.unravel_index(np.argmax(size), size.shape)))
        numbers = (f"{x[index] + 0:.7g}" for x in (self.claimed, self.correct))
        return f"{self.name}{list(index) if size.size > 1 else ''}", self.status, *numbers, why


@dataclass(frozen=True, repr=False)
class AuditReport:
    """The entries, in backward order. `report[key]` is the entry for one claim."""

    entries: list[Entry]

    @property
    def _wrong(self) -> list[Entry]:
        return [entry for entry in self.entries if entry.status != "right"]

    @property
    def ok(self) -> bool:
        """Whether every claim is right."""
        return not self._wrong

    @property
    def first_wrong(self) -> Any:
        """The key of the first wrong claim in backward order, or None."""
        return None if self.ok else self._wrong[0].key

    @property
    def causes(self) -> list[str]:
        """The causes of the first wrong claim. Empty if none reproduces its numbers."""
        return [] if self.ok else list(self._wrong[0].causes)

    @property
    def summary(self) -> str:
        """The findings in plain sentences."""
        if self.ok:
            count = len(self.entries)
            return "The gradient is right." if count == 1 else f"All {count} gradients are right."
        first, *later = self._wrong
        own = [entry for entry in later if entry.status == "wrong"]
        sentences = [f"The first wrong gradient is that of {first.name}: {first.detail}."]
        for entry in own[:3]:
            slip = "has a slip of its own" if entry.causes else "is wrong too"
            sentences.append(f"That of {entry.name} {slip}: {entry.detail}.")
        if own[3:]:
            sentences.append(f"Wrong as well: {_listed(own[3:])}.")
        if inherited := [entry for entry in later if entry.status == "inherited"]:
            sentences.append(f"The error in {_listed(inherited)} is only inherited.")
        return " ".join(sentences)

    def __getitem__(self, key: Any) -> Entry:
        return {entry.key: entry for entry in self.entries}[key]

    def __bool__(self) -> bool:
        return self.ok

    def _rows(self) -> list[tuple[str, ...]]:
        ranked = sorted(self.entries, key=lambda entry: entry.status == "right")
        shown = set(ranked[:_MAX_ROWS])
        rows = [entry.cells() for entry in self.entries if entry in shown]
        if hidden := len(self.entries) - len(rows):
            rows.append((f"({hidden} more)", "", "", "", ""))
        return rows

    def __repr__(self) -> str:
        rows = [_HEADINGS, *self._rows()]
        widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
        lines = [
            "  ".join(f"{c:{a}{w}}" for c, a, w in zip(row, "<<>><", widths, strict=True)).rstrip()
            for row in rows
        ]
        return "\n".join([*lines, "", textwrap.fill(self.summary, 88, break_on_hyphens=False)])

    def _repr_html_(self) -> str:
        def line(tag: str, cells: tuple[str, ...]) -> str:
            weight = ' style="font-weight:bold"' * (cells[1] == "wrong")
            return f"<tr{weight}>{''.join(f'<{tag}>{html.escape(c)}</{tag}>' for c in cells)}</tr>"

        body = "".join(line("td", row) for row in self._rows())
        table = f"<table><thead>{line('th', _HEADINGS)}</thead><tbody>{body}</tbody></table>"
        return f"{table}<p>{html.escape(self.summary)}</p>"


def _listed(entries: list[Entry]) -> str:
    names = [entry.name for entry in entries]
    if len(names) > 5:
        names[4:] = [f"{len(names) - 4} more"]
    return " and ".join(filter(None, [", ".join(names[:-1]), names[-1]]))
