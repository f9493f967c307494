"""Writes a `Loop` that solves a small linear system, or finds a small Cholesky factor.

At this size a call to LAPACK costs several times its arithmetic. Both are Gaussian elimination, in
float64 as in NumPy, on whole rows at a time. The kernel fails if the matrix is nearly singular
or a number is not finite, and NumPy then decides what that means.
"""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from tinygrad_bp.compiler.native.builder import INDEX, Lanes, Vec, dot
from tinygrad_bp.compiler.native.describe import Loop
from tinygrad_bp.compiler.native.elementary import maximum
from tinygrad_bp.compiler.native.loops import LoopWriter
from tinygrad_bp.compiler.native.machine import Machine

_DOUBLE = np.dtype(np.float64)
_NEARLY_SINGULAR = 1e-13  # A pivot this much smaller than the largest element may be rounding.


class EliminationWriter(LoopWriter):
    """Works on a table whose rows hold the matrix, and then any right-hand sides."""

    def __init__(self, loop: Loop, machine: Machine) -> None:
        super().__init__(loop, machine)
        *self.batch, self.size, self.columns = loop.shape
        self.solves = len(loop.arrays) == 3
        self.lanes = Lanes(machine.vector_bytes // _DOUBLE.itemsize)
        self.rights = self._padded(self.size)  # Where the right-hand sides begin.
        self.length = self.rights + self._padded(self.columns) * self.solves

    def _padded(self, count: int) -> int:
        return math.ceil(count / self.lanes.count) * self.lanes.count

    def write(self) -> None:
        builder = self.builder
        self.table = builder.local(_DOUBLE, self.size * self.length)
        self.failed = builder.local(INDEX, 1)
        builder.store(self.failed, builder.constant(0), Lanes(1))

        def matrix(number: Any) -> None:
            index = builder.unravel(number, self.batch)
            self._fill(index)
            least = self._largest() * _NEARLY_SINGULAR
            builder.loop(0, self.size, 1, lambda k: self._eliminate(k, least))
            if self.solves:
                builder.loop(0, self.size, 1, lambda k: self._substitute(self.size - 1 - k))
            self._each(self.columns, lambda i, j: self._write_result(index, i, j))

        builder.loop(0, math.prod(self.batch), 1, matrix)
        self.status = builder.load(self.failed, INDEX, Lanes(1)).to(np.int32).name

    def _address(self, row: Any, column: Any) -> str:
        return self.builder.offset(self.table, _DOUBLE, dot([row, column], [self.length, 1]))

    def _get(self, row: Any, column: Any, lanes: Lanes | None = None) -> Vec:
        return self.builder.load(self._address(row, column), _DOUBLE, lanes or Lanes(1))

    def _put(self, row: Any, column: Any, x: Vec) -> None:
        self.builder.store(self._address(row, column), x, Lanes(x.width))

    def _require(self, condition: Vec) -> None:
        with self.builder.only_if(~condition):
            self.builder.store(self.failed, self.builder.constant(1), Lanes(1))

    def _each(self, columns: int, body: Callable[[Any, Any], None]) -> None:
        loop = self.builder.loop
        loop(0, self.size, 1, lambda i: loop(0, columns, 1, lambda j: body(i, j)))

    def _fill(self, index: list[Any]) -> None:
        builder = self.builder
        zeros = builder.constant(0, _DOUBLE).spread(self.lanes.width)
        builder.loop(0, self.size * self.length, zeros.width, lambda at: self._put(0, at, zeros))

        def given(array: int, i: Any, j: Any) -> Vec:
            pointer = self.element(array, [*index, i, j])
            return builder.load(pointer, self.loop.arrays[array][0], Lanes(1)).to(_DOUBLE)

        if self.solves:
            self._each(self.size, lambda i, j: self._put(i, j, given(0, i, j)))
            self._each(self.columns, lambda i, j: self._put(i, j + self.rights, given(1, i, j)))
        else:  # Only the table's upper triangle matters, and NumPy reads the lower one.
            self._each(self.size, lambda i, j: self._put(i, j, given(0, j, i)))

    def _largest(self) -> Vec:
        def row(i: Any, largest: Vec) -> list[Vec]:
            for at in range(0, self.rights, self.lanes.width):
                largest = maximum(largest, self._get(i, at, self.lanes).intrinsic("fabs"))
            return [largest]

        zeros = self.builder.constant(0, _DOUBLE).spread(self.lanes.width)
        largest: Vec = self.builder.loop(0, self.size, 1, row, [zeros])[0]
        return largest.folded(maximum)

    def _along(self, first: Any, body: Callable[[Any], None]) -> None:
        """For each register's worth of a row, from the one that holds column `first`."""
        width = self.lanes.width
        self.builder.loop(first // width * width, self.length, width, body)

    def _eliminate(self, k: Any, least: Vec) -> None:
        if self.solves:
            self._swap_in_largest(k)
        pivot = self._get(k, k)
        self._require((pivot.intrinsic("fabs") if self.solves else pivot) > least)
        scale = 1 / (pivot if self.solves else pivot.intrinsic("sqrt"))

        def subtract(i: Any) -> None:
            factor = (self._get(i, k) if self.solves else self._get(k, i)) / pivot
            self._subtract(i, factor, k, first=k if self.solves else i)

        self.builder.loop(k + 1, self.size, 1, subtract)
        self._along(k, lambda at: self._put(k, at, self._get(k, at, self.lanes) * scale))

    def _subtract(self, target: Any, factor: Vec, source: Any, first: Any) -> None:
        def piece(at: Any) -> None:
            taken = self._get(source, at, self.lanes) * factor
            self._put(target, at, self._get(target, at, self.lanes) - taken)

        self._along(first, piece)

    def _swap_in_largest(self, k: Any) -> None:
        builder = self.builder

        def look(i: Any, largest: Vec, where: Vec) -> list[Vec]:
            size, (row, top) = self._get(i, k).intrinsic("fabs"), builder.alike(i, k)
            better = (size > largest) & (row >= top)
            return [better.select(size, largest), better.select(row, where)]

        start = [builder.constant(0, _DOUBLE), *builder.alike(k)]
        _, best = builder.loop(0, self.size, 1, look, start)

        def swap(at: Any) -> None:
            upper, lower = (self._get(row, at, self.lanes) for row in (k, best))
            self._put(k, at, lower)
            self._put(best, at, upper)

        self._along(k, swap)

    def _substitute(self, k: Any) -> None:
        self.builder.loop(0, k, 1, lambda i: self._subtract(i, self._get(i, k), k, self.rights))

    def _write_result(self, index: list[Any], i: Any, j: Any) -> None:
        if self.solves:
            x = self._get(i, j + self.rights)
        else:
            row, column = self.builder.alike(i, j)
            x = (column <= row).select(self._get(j, i), 0)
        self._require(x.intrinsic("fabs") < math.inf)
        result = len(self.loop.arrays) - 1
        pointer = self.element(result, [*index, i, j])
        self.builder.store(pointer, x.to(self.loop.arrays[result][0]), Lanes(1))
