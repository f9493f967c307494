"""A `graphviz.Digraph` that also renders where the `dot` program is not installed."""

import shutil
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import graphviz

from tinygrad_bp.errors import Error


class NoRenderer(Error, graphviz.ExecutableNotFound):  # type: ignore[misc]
    """Neither Graphviz nor pygraphviz is installed."""

    def __str__(self) -> str:
        return (
            'Rendering a picture needs Graphviz. Run pip install ".[draw]" in a clone of '
            "tinygrad_bp, or install Graphviz's dot program. A picture's DOT text, .source, "
            "needs neither."
        )


def _bundled(engine: str, format: str, source: str) -> bytes:
    try:
        import pygraphviz
    except ImportError:
        raise NoRenderer(["dot"]) from None
    return bytes(pygraphviz.AGraph(string=source).draw(format=format, prog=engine))


class Picture(graphviz.Digraph):  # type: ignore[misc]
    """Replaces the three calls through which `pipe`, `render` and notebooks reach `dot`."""

    def _pipe_lines(self, engine: str, format: str, lines: Iterable[str], **options: Any) -> Any:
        if shutil.which("dot"):
            return super()._pipe_lines(engine, format, lines, **options)
        return _bundled(engine, format, "".join(lines))

    def _pipe_lines_string(
        self, engine: str, format: str, lines: Iterable[str], *, encoding: str, **options: Any
    ) -> Any:
        data = self._pipe_lines(engine, format, lines, input_encoding=encoding, **options)
        return data.decode(encoding)

    def _render(self, engine: str, format: str, filepath: str, **options: Any) -> Any:
        if shutil.which("dot"):
            return super()._render(engine, format, filepath, **options)
        outfile = Path(options.get("outfile") or f"{filepath}.{format}")
        if options.get("raise_if_result_exists") and outfile.exists():
            raise graphviz.FileExistsError(f"output file exists: {str(outfile)!r}")
        outfile.write_bytes(_bundled(engine, format, self.source))
        return str(outfile)
