"""An explanation as HTML. The page's markup, style and script are in `assets/`."""

from html import escape
from importlib.resources import files
from string import Template
from typing import Any, NamedTuple

import numpy as np

from tinygrad_bp.visual.drawing import Drawing
from tinygrad_bp.visual.outline import Edge, Result
from tinygrad_bp.visual.steps import Row
from tinygrad_bp.visual.style import GRADIENT_INK, VALUE_INK
from tinygrad_bp.visual.text import grid


class Section(NamedTuple):
    """One screen of the page: its arithmetic, what to light, and whose gradient it completes."""

    heading: str
    title: str
    rows: list[Row]
    result: Result | None = None
    edges: tuple[Edge, ...] = ()
    known: Result | None = None


def _asset(name: str) -> str:
    return files(__package__).joinpath("assets", name).read_text("utf-8")


def notebook_view(title: str, sections: list[Section], digits: int) -> str:
    """Every step at once. It needs no script and no Graphviz."""
    return Template(_asset("notebook.html")).substitute(
        style=_asset("steps.css"),
        title=escape(title),
        steps="\n".join(_section(section, digits) for section in sections),
    )


def stepper(
    title: str,
    svg: str,
    drawing: Drawing,
    forward: list[Section],
    backward: list[Section],
    digits: int,
) -> str:
    """The page. Users' text goes only into its markup, escaped, and never into its script."""

    def node(result: Result | None) -> str:
        return drawing.ids[drawing.folding.group_of[result]] if result else ""

    steps = [
        _section(
            section,
            digits,
            phase=phase,
            node=node(section.result),
            operands=" ".join(dict.fromkeys(node(edge.source) for edge in section.edges)),
            edges=" ".join(dict.fromkeys(map(drawing.edge_id, section.edges))),
            known=node(section.known),
        )
        for phase, sections in (("forward", forward), ("backward", backward))
        for section in sections
    ]
    inks = {"value_ink": VALUE_INK, "gradient_ink": GRADIENT_INK}
    return Template(_asset("page.html")).substitute(
        style=_asset("steps.css") + Template(_asset("page.css")).substitute(inks),
        script=_asset("page.js"),
        title=escape(title),
        graph=svg[svg.index("<svg") :],
        steps="\n".join(steps),
    )


def _section(section: Section, digits: int, **data: str) -> str:
    attributes = "".join(f' data-{name}="{value}"' for name, value in data.items())
    rows = "".join(
        f"<dt>{escape(row.label)}</dt><dd>{_row(row, digits)}</dd>" for row in section.rows
    )
    heading = f"<small>{escape(section.heading)}</small> {escape(section.title)}"
    return f'<section class="bp-step"{attributes}><h2>{heading}</h2><dl>{rows}</dl></section>'


def _row(row: Row, digits: int) -> str:
    return "".join(
        _part(part, text, digits) for part, text in zip(row.parts, row.pieces(digits), strict=True)
    )


def _part(part: Any, text: str, digits: int) -> str:
    if isinstance(part, str):
        return escape(text)
    rows = grid(part, digits) if np.size(part) > 1 else None
    if not rows:
        return f'<span class="bp-number">{escape(text)}</span>'
    cells = " ".join(f"<span>{x}</span>" for row in rows for x in row)
    return f'<span class="bp-number bp-matrix" style="--columns: {len(rows[0])}">{cells}</span>'
