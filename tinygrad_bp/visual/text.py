"""Numbers, tensors and users' labels as short text."""

import math
import re
from typing import Any

import numpy as np

from tinygrad_bp.errors import RangeError

# Tensors up to this size are written out in full.
FULL_ROWS, FULL_COLUMNS, FULL_VECTOR = 4, 4, 6
_LONGEST_LABEL = 80
# What XML forbids, and what would break a line or steer a terminal.
_UNPRINTABLE = re.compile("[\x00-\x1f\x7f-\x9f\u2028\u2029\ud800-\udfff\ufffe\uffff]")


def printable(label: Any) -> str:
    """A user's label on one line, with control characters spelt out."""
    text = _UNPRINTABLE.sub(lambda found: ascii(found[0])[1:-1], str(label))
    return text if len(text) <= _LONGEST_LABEL else text[: _LONGEST_LABEL - 1] + "…"


def number(x: Any, digits: int) -> str:
    """In significant digits, so that 1e-12 does not read as zero."""
    x = float(x) + 0.0
    return "NaN" if math.isnan(x) else re.sub(r"e\+?(-?)0*", r"e\1", f"{x:.{digits}g}")


def count(n: int, noun: str) -> str:
    """Such as `1,200 steps`."""
    return f"{n:,} {noun}{'s' * (n != 1)}"


def shape_text(x: Any) -> str:
    """Such as `(4, 3)`, with the type unless it is float64. Empty for a Python float."""
    dtype = np.result_type(x)
    return f"{np.shape(x) or ''} {dtype if dtype != np.float64 else ''}".strip()


def grid(x: Any, digits: int) -> list[list[str]] | None:
    """The rows of a tensor that is small enough to write out."""
    x = np.atleast_2d(x)
    if x.size == 1:
        x = x.reshape(1, 1)
    rows, columns = math.prod(x.shape[:-1]), x.shape[-1]
    if not x.size or rows > FULL_ROWS or columns > (FULL_VECTOR if rows == 1 else FULL_COLUMNS):
        return None
    return [[number(element, digits) for element in row] for row in x.reshape(rows, columns)]


def summary(x: Any, digits: int) -> list[str]:
    """The range and typical size of the finite elements, and a count of the others."""
    x = np.asarray(x, np.float64)
    finite = x[np.isfinite(x)]
    lines = []
    if finite.size:
        low, high = number(finite.min(), digits), number(finite.max(), digits)
        spread = [f"{low} … {high}", f"rms {number(rms(finite), digits)}"]
        lines = [f"all {low}"] if low == high else spread
    faults = [(int(np.isnan(x).sum()), "NaN"), (int(np.isinf(x).sum()), "inf")]
    return lines + [f"{n:,} {name}" for n, name in faults if n] or ["empty"]


def tensor(x: Any, digits: int) -> str:
    """A number or a tensor on one line."""
    rows = grid(x, digits)
    if rows is None:
        return f"[{'×'.join(map(str, np.shape(x)))}: {', '.join(summary(x, min(digits, 4)))}]"
    if np.size(x) == 1:
        return rows[0][0]
    lines = ", ".join(f"[{', '.join(row)}]" for row in rows)
    return lines if np.ndim(x) == 1 else f"[{lines}]"


def rms(x: Any) -> float:
    """The root mean square, scaled so that squares neither overflow nor vanish."""
    if type(x) is float:
        return abs(x)
    x = np.abs(x, dtype=np.float64)
    largest = float(x.max(initial=0))
    if not 0 < largest < math.inf:
        return largest
    return largest * math.sqrt(np.mean((x / largest) ** 2))


def pooled(tensors: list[Any]) -> Any:
    """The only tensor, or all their elements in one row."""
    return tensors[0] if len(tensors) == 1 else np.concatenate(tensors, axis=None)


def is_finite(x: Any) -> bool:
    """Whether no element is NaN or infinite."""
    return math.isfinite(x) if type(x) is float else bool(np.isfinite(x).all())


def index_text(key: tuple[Any, ...]) -> str:
    """An index as it is written in Python, such as `[1:2, 0]`."""

    def part(item: Any) -> str:
        if not isinstance(item, slice):
            return "..." if item is Ellipsis else str(item)
        bounds = ("" if bound is None else str(bound) for bound in (item.start, item.stop))
        return ":".join(bounds) + ("" if item.step is None else f":{item.step}")

    return f"[{', '.join(map(part, key))}]"


def checked_digits(digits: Any) -> int:
    """The number of significant digits that the user asked for."""
    if not isinstance(digits, int) or not 1 <= digits <= 17:
        raise RangeError(f"digits must be a whole number from 1 to 17, but got {digits!r}.")
    return digits
