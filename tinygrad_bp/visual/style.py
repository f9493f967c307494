"""The colours and the Graphviz markup that all pictures share."""

import html
import math
from collections.abc import Iterable
from typing import Any

from tinygrad_bp.visual.text import number

INK, MUTED, LINE, PAPER = "#1b2430", "#465262", "#8793a3", "#ffffff"
# The step-through page finds values and gradients in the picture by these two colours.
VALUE_INK, GRADIENT_INK = "#1b2431", "#08306b"
UNKNOWN, BOX, BOX_LINE = "#f3f4f6", "#fbf9f4", "#d8d1bf"
# Size is told by lightness alone, and blue against orange survives every colour blindness.
BLUES = ("#f2f7fd", "#ddecf9", "#c4def4", "#a8cfee", "#8abde7")
FAULT, FAULT_LINE, BLUE = "#ffc58a", "#b84a00", "#1f6bb0"
FONT = "Helvetica,Arial,sans-serif"


def new_picture(engine: str = "dot", **attributes: str) -> Any:
    """An empty picture in the house style."""
    from tinygrad_bp.visual.picture import Picture  # `diagnose` has no use for graphviz.

    font = {"fontname": FONT, "fontsize": "11", "fontcolor": INK}
    return Picture(
        engine=engine,
        format="svg",
        graph_attr={**font, "bgcolor": PAPER, "pad": "0.12", **attributes},
        node_attr={**font, "color": LINE},
        edge_attr={**font, "color": LINE, "arrowsize": "0.6"},
    )


def span(text: str, colour: str = INK, size: float = 11, bold: bool = False) -> str:
    """Text for an HTML-like label. Graphviz reads backslashes even there."""
    escaped = html.escape(text or " ").replace("\\", "\\\\")
    escaped = f"<B>{escaped}</B>" if bold else escaped
    return f'<FONT COLOR="{colour}" POINT-SIZE="{size}">{escaped}</FONT>'


def cell(content: str, **attributes: Any) -> str:
    """A table cell around markup."""
    return f"<TD{_attributes(attributes)}>{content}</TD>"


def table(rows: Iterable[Iterable[str]], **attributes: Any) -> str:
    """A table of cells, with no lines unless asked for."""
    settings = {"border": 0, "cellborder": 0, "cellspacing": 0, "cellpadding": 0, **attributes}
    body = "".join(f"<TR>{''.join(row)}</TR>" for row in rows)
    return f"<TABLE{_attributes(settings)}>{body}</TABLE>"


def _attributes(attributes: dict[str, Any]) -> str:
    return "".join(f' {name.upper()}="{value}"' for name, value in attributes.items())


def caption(*lines: str) -> str:
    """A label of centred lines of markup."""
    return f"<{table(([cell(line)] for line in lines if line), cellpadding=1)}>"


def swatch(text: str, colour: str) -> str:
    """One entry of a legend."""
    return cell(span(text, INK, 9), bgcolor=colour, border=1, color=LINE, cellpadding=3)


class Shades:
    """Colours for gradient sizes, in whole powers of ten that span those in the picture."""

    def __init__(self, sizes: Iterable[float | None]) -> None:
        self.sizes = list(sizes)
        powers = [_power(size) for size in self.sizes if size and math.isfinite(size)]
        self.top = max(powers, default=0)
        self.span = self.top - min(powers) + 1 if powers else 0
        self.step = max(1, math.ceil(self.span / len(BLUES)))
        levels = math.ceil(self.span / self.step)
        spacing = (len(BLUES) - 1) / max(levels - 1, 2)
        self.colours = [BLUES[-1 - round(level * spacing)] for level in range(levels)]

    def colour(self, size: float | None) -> str:
        """The fill for a gradient of this size; None means that none was computed."""
        if size is None:
            return UNKNOWN
        if not math.isfinite(size):
            return FAULT
        return self.colours[(self.top - _power(size)) // self.step] if size else PAPER

    def legend(self, title: str, bad_value: bool = False) -> str:
        """A row of swatches for the colours in use."""
        entries = [("0", PAPER)] * (0 in self.sizes)
        for level, colour in reversed(list(enumerate(self.colours))):
            high = self.top + 1 - level * self.step
            entries.append((f"{_ten_to(high - self.step)} to {_ten_to(high)}", colour))
        if any(size is not None and not math.isfinite(size) for size in self.sizes):
            entries.append(("NaN or inf", FAULT))
        if None in self.sizes:
            entries.append(("not computed: call backward()", UNKNOWN))
        heading = cell(span(f"{title} ", MUTED, 9))
        cells = [heading, *(swatch(*entry) for entry in entries)]
        if bad_value:
            text = span("NaN or inf in the value", INK, 9)
            cells.append(cell(text, border=2, color=FAULT_LINE, cellpadding=3))
        return table([cells], cellspacing=2)


def _power(size: float) -> int:
    return math.floor(math.log10(size))


def _ten_to(power: int) -> str:
    return number(10.0**power, 4) if abs(power) < 4 else f"1e{power}"
