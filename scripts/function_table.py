"""Write the table of supported functions in docs/numpy.md, from the dispatch table."""

import operator
import re
from collections import defaultdict
from pathlib import Path

import numpy as np
from scipy import special

from tinygrad_bp.engine import FUNCTIONS
from tinygrad_bp.functions.dispatch import name_of
from tinygrad_bp.functions.indexing import REWRITES

PAGE = Path(__file__).parent.parent / "docs" / "numpy.md"
TABLE = re.compile(r"^\| Kind \| Supported \|\n(\|.*\n)+", re.MULTILINE)


def is_function(key):
    """False for the keys of operators, of methods, and of what is only refused."""
    if isinstance(key, str):
        return hasattr(special, key)
    return key is not operator.getitem and key not in REWRITES


def kind_of(key):
    if isinstance(key, tuple):
        return f"`ufunc.{key[1]}`"
    if isinstance(key, str):
        return "`scipy.special`"
    if isinstance(key, np.ufunc):
        return "`numpy` ufuncs"
    return "`numpy` functions" if key.__module__ == "numpy" else f"`{key.__module__}`"


def table():
    names = defaultdict(set)
    for key in filter(is_function, FUNCTIONS):
        names[kind_of(key)].add(name_of(key[0] if isinstance(key, tuple) else key))
    rows = [
        f"| {kind} | {', '.join(f'`{name}`' for name in sorted(names[kind]))} |\n"
        for kind in sorted(names)
    ]
    return "".join(["| Kind | Supported |\n|---|---|\n", *rows])


def current_page():
    """The page, with its table brought up to date."""
    page, count = TABLE.subn(table(), PAGE.read_text("utf-8"))
    if count != 1:
        raise ValueError(f"{PAGE} needs one table with the heading | Kind | Supported |.")
    return page


if __name__ == "__main__":
    PAGE.write_text(current_page(), "utf-8")
