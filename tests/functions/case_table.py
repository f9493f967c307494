"""The form of a case. Every `cases_*.py` here has a list `CASES`, which test_cases.py runs."""

import itertools
import re
from dataclasses import dataclass, field
from functools import cached_property
from importlib import import_module
from pathlib import Path
from typing import Any

import numpy as np
from scipy import special

import tinygrad_bp as bp
from tinygrad_bp.testing.strategies import generic

INPUTS = ("x", "y", "z", "w")


def changed(x, index, values, how):
    """`x.at[index].set(values)` or `.add(values)`, and for plain arrays what NumPy does."""
    if hasattr(x, "at"):
        return getattr(x.at[index], how)(values)
    x = np.array(x)
    x.__setitem__(index, values) if how == "set" else np.add.at(x, index, values)
    return x


NAMES = {"np": np, "special": special, "bp": bp, "changed": changed}


@dataclass
class Case:
    """An expression in x, y, z and w that NumPy evaluates on arrays, and the package on Values.

    `signature` gives the inputs' shapes, as in "(m,k),(k,3)"; without one they broadcast.
    Each further name in the code is a key of `options`, with the values to try. A combination
    that NumPy refuses must be refused.
    """

    code: str
    signature: str | None = None
    options: dict[str, list[Any]] = field(default_factory=dict)
    domain: Any = None  # As for check_op: one for all inputs, or a list with one for each.
    batch: int = 0  # How many leading axes may broadcast, with a signature.
    constant: bool = False  # The result has no gradient.
    edges: bool = True  # NaN, infinities, zeros and ties give what NumPy gives.
    empty: bool = True  # So do axes of length 0.
    dtypes: str = "fl?"  # The other types that give what NumPy gives: float32, int64 and bool.
    traces: bool = True  # No shape depends on the numbers, so vmap and jit can follow it.
    rtol: float = 1e-12

    @cached_property
    def inputs(self):
        return [name for name in INPUTS if re.search(rf"(?<![\w.'\"]){name}\b(?!=[^=])", self.code)]

    def function(self, options):
        """The expression as a function of its inputs."""
        return eval(f"lambda {', '.join(self.inputs)}: ({self.code})", NAMES | options)

    def combinations(self):
        """Every combination of the options."""
        rows = itertools.product(*self.options.values())
        return [dict(zip(self.options, row, strict=True)) for row in rows]

    def each_option(self):
        """A few combinations, in which each option takes each of its values."""
        count = max(map(len, self.options.values()), default=1)
        return [{name: xs[i % len(xs)] for name, xs in self.options.items()} for i in range(count)]

    def shapes(self, lengths=(3, 4, 2, 5)):
        """Shapes in which the signature's letters take these lengths in turn."""
        if self.signature is None:
            return [lengths[:2], lengths[1:2], (lengths[0], 1), ()][: len(self.inputs)]
        letters = dict(
            zip(dict.fromkeys(re.findall("[a-z]", self.signature)), itertools.cycle(lengths))
        )
        return [
            (2,) * bool(self.batch)
            + tuple(letters[n] if n in letters else int(n) for n in re.findall(r"\w+", group))
            for group in re.findall(r"\((.*?)\)", self.signature)
        ]

    def point(self, shapes, rng):
        """Generic inputs in the domain."""
        domains = self.domain if isinstance(self.domain, list) else [self.domain] * len(shapes)
        return [generic(rng, *pair) for pair in zip(shapes, domains, strict=True)]


def all_cases():
    tables = sorted(Path(__file__).parent.glob("cases_*.py"))
    return [case for table in tables for case in import_module(table.stem).CASES]
