"""The demo's layout in a terminal. Its own words are ASCII, so that any terminal shows them."""

import textwrap
from collections.abc import Sequence

WIDTH = 80


def heading(title: str) -> None:
    """Begin a part."""
    print(f"\n{title}\n{'=' * len(title)}\n", flush=True)


def say(*paragraphs: str) -> None:
    """Print wrapped text. A paragraph that starts with a dash is an item of a list."""
    for paragraph in paragraphs:
        hanging = "  " * paragraph.startswith("- ")
        print(textwrap.fill(paragraph, WIDTH, subsequent_indent=hanging, break_on_hyphens=False))
    print(flush=True)


def quote(report: object) -> None:
    """Print a report: its table as it is, and its sentences wrapped like the others."""
    columns, *paragraphs = str(report).split("\n\n")
    print(columns, end="\n\n")
    say(*paragraphs)


def table(header: Sequence[str], rows: Sequence[Sequence[str]], align: str) -> None:
    """Print columns. `align` has a "<" or a ">" for each."""
    widths = [max(map(len, column)) for column in zip(header, *rows, strict=True)]
    rule = ["-" * width * bool(title) for title, width in zip(header, widths, strict=True)]
    lines = [
        "  ".join(f"{x:{side}{n}}" for x, side, n in zip(row, align, widths, strict=True)).rstrip()
        for row in (header, rule, *rows)
    ]
    print(*lines, "", sep="\n", flush=True)


def needs(extra: str) -> str:
    """How to get an optional dependency."""
    return f'the [{extra}] extra: pip install ".[{extra}]" in a clone of the project'
