"""Writes a `Loop` that begins with a matrix product.

The result is computed in tiles that fit the registers. The loop's other lines then run on each
tile while it is still in the cache, so a bias, an activation or an optimizer costs no extra pass.
"""

import math
from collections.abc import Sequence
from typing import Any

from tinygrad_bp.compiler.native.builder import INDEX, Lanes, Vec, dot
from tinygrad_bp.compiler.native.describe import Loop
from tinygrad_bp.compiler.native.loops import LoopWriter
from tinygrad_bp.compiler.native.machine import Machine
from tinygrad_bp.ops.reductions import matmul

_WORTH_SHARING = 2**19  # Multiplications.
_MOST_ROWS = 8  # Each row of a tile needs a general register for its address.


def _evenly(total: int, most: int) -> int:
    """The smallest size that needs no more pieces than `most` would."""
    return math.ceil(total / math.ceil(total / most))


class ProductWriter(LoopWriter):
    """The columns go in strips, and each strip's rows in tiles."""

    def __init__(self, loop: Loop, machine: Machine) -> None:
        super().__init__(loop, machine)
        _, self.dtype, self.left, self.right, self.length = next(
            x for x in loop.lines if x[0] is matmul
        )
        *self.batch, self.rows, self.columns = loop.shape
        self.axis = len(loop.shape) - 1
        self.width = machine.vector_bytes // self.dtype.itemsize
        vectors = _evenly(math.ceil(self.columns / self.width), machine.registers // 8)
        self.strip = vectors * self.width
        # Beside the sums, the registers hold one row of the strip and one number from the left.
        self.height = _evenly(self.rows, min(_MOST_ROWS, (machine.registers - 1) // vectors - 1))
        if math.prod(loop.shape) * self.length >= _WORTH_SHARING:
            self.parts = machine.threads
        down, across = loop.arrays[self.right][1][-2:]
        # Rows of the right operand that lie far apart would keep evicting each other.
        self.packs = across != 1 or (down * self.dtype.itemsize >= 1024 and self.rows >= 32)
        if self.packs:
            self.scratch_bytes = self.length * self.strip * self.dtype.itemsize

    def write(self) -> None:
        builder = self.builder
        self.tile = builder.local(self.dtype, self.height * self.strip)
        strips, tiles = math.ceil(self.columns / self.strip), math.ceil(self.rows / self.height)
        # Threads take whole strips if there are enough, and otherwise share each strip's rows. So
        # they do in a tall result, where each would else prefetch what the other is writing.
        jobs = math.prod(self.batch) * strips
        enough = jobs % self.parts == 0 or jobs >= 8 * self.parts
        is_tall = not self.batch and self.rows > 2 * self.columns
        groups = 1 if enough and not is_tall else min(self.parts, tiles)

        def job(number: Any) -> None:
            *index, group, strip = builder.unravel(number, [*self.batch, groups, strips])
            rows = (
                (0, self.rows)
                if groups == 1
                else [(group + end) * tiles // groups * self.height for end in (0, 1)]
            )
            whole, rest = divmod(self.columns, self.strip)
            if whole:
                with builder.only_if(not rest or strip < whole):
                    self._strip(index, rows, strip * self.strip, self.strip)
            if rest:
                with builder.only_if(not whole or strip >= whole):
                    self._strip(index, rows, whole * self.strip, rest)

        builder.loop(*self.share(jobs * groups), 1, job)

    def _strip(self, index: list[Any], rows: Sequence[Any], column: Any, count: int) -> None:
        builder, dtype = self.builder, self.dtype
        pieces = {at: Lanes(min(self.width, count - at)) for at in range(0, count, self.width)}
        right, down = (
            self.element(self.right, [*index, 0, column]),
            self.loop.arrays[self.right][1][-2],
        )
        reads, overhangs = pieces, self.rows % self.height
        if self.packs:
            right, down = self._packed(right, pieces), self.strip
            reads = {at: Lanes(lanes.width) for at, lanes in pieces.items()}

        def tile(top: Any) -> None:
            # A last tile that overhangs repeats the last row, and leaves the copies unused.
            lefts = [
                self.element(
                    self.left,
                    [*index, _at_most(top + i, self.rows - 1) if overhangs else top + i, 0],
                )
                for i in range(self.height)
            ]
            along = self.loop.arrays[self.left][1][-1]

            def multiply(k: Any, *sums: Vec) -> list[Vec]:
                row, further = builder.offset(right, dtype, dot([k], [down])), dot([k], [along])
                strip = [
                    builder.load(builder.offset(row, dtype, at), dtype, lanes)
                    for at, lanes in reads.items()
                ]
                results: list[Vec] = []
                for left in lefts:
                    number = builder.load(builder.offset(left, dtype, further), dtype, Lanes(1))
                    results += [
                        x.intrinsic("fmuladd", number, sums[len(results) + i])
                        for i, x in enumerate(strip)
                    ]
                return results

            zeros = [builder.constant(0, dtype).spread(lanes.width) for lanes in pieces.values()]
            sums = iter(builder.loop(0, self.length, 1, multiply, zeros * self.height))
            for i in range(self.height):
                for at, lanes in pieces.items():
                    builder.store(
                        builder.offset(self.tile, dtype, i * self.strip + at),
                        next(sums),
                        Lanes(lanes.width),
                    )

            def finish(i: Any, at: Any, lanes: Lanes) -> None:
                product = builder.load(
                    builder.offset(self.tile, dtype, dot([i, at], [self.strip, 1])),
                    dtype,
                    Lanes(lanes.width),
                )
                self.compute([*index, top + i, column + at], lanes, product)

            def finish_row(i: Any) -> None:
                whole = count - count % self.width
                builder.loop(0, whole, self.width, lambda at: finish(i, at, Lanes(self.width)))
                if whole < count:
                    finish(i, whole, pieces[whole])

            height = _at_most(self.rows - top, self.height) if overhangs else self.height
            builder.loop(0, height, 1, finish_row)

        builder.loop(rows[0], rows[1], self.height, tile)

    def _packed(self, source: str, pieces: dict[int, Lanes]) -> str:
        """Copy a strip of the right operand to this part's scratch space, row after row."""
        builder, dtype, width = self.builder, self.dtype, self.width
        down, across = self.loop.arrays[self.right][1][-2:]
        part = Vec(builder, "%part", INDEX, 1)
        packed = builder.offset(
            self.pointer(len(self.loop.arrays)), dtype, part * (self.length * self.strip)
        )

        def address(k: Any, column: Any) -> str:
            return builder.offset(source, dtype, dot([k, column], [down, across]))

        def put(k: Any, column: Any, row: Vec) -> None:
            builder.store(
                builder.offset(packed, dtype, dot([k, column], [self.strip, 1])),
                row,
                Lanes(row.width),
            )

        def copy_row(k: Any) -> None:
            for at, lanes in pieces.items():
                put(k, at, builder.load(address(k, at), dtype, lanes, across).spread(lanes.width))

        def turn_block(k: Any, depth: int, at: Any, count: int) -> None:
            columns = [
                builder.load(address(k, at + min(i, count - 1)), dtype, Lanes(depth))
                for i in range(width)
            ]
            for i, row in enumerate(_transposed([x.spread(width) for x in columns])[:depth]):
                put(k + i, at, row)

        def turn_columns(at: Any, count: int) -> None:
            whole = self.length - self.length % width
            builder.loop(0, whole, width, lambda k: turn_block(k, width, at, count))
            if whole < self.length:
                turn_block(whole, self.length - whole, at, count)

        if down != 1 or self.length * self.columns < 4096:
            builder.loop(0, self.length, 1, copy_row)
            return packed
        # The operand is a transpose. Turning square blocks in registers beats reading singly.
        count = sum(lanes.count for lanes in pieces.values())
        builder.loop(0, count - count % width, width, lambda at: turn_columns(at, width))
        if count % width:
            turn_columns(count - count % width, count % width)
        return packed


def _at_most(x: Any, limit: int) -> Any:
    return min(x, limit) if isinstance(x, int) else (x < limit).select(x, limit)


def _transposed(rows: list[Vec]) -> list[Vec]:
    """A square block, transposed by interleaving its halves log₂(n) times."""
    size, half = len(rows), len(rows) // 2
    low = [lane // 2 + size * (lane % 2) for lane in range(size)]
    for _ in range(size.bit_length() - 1):
        rows = [
            rows[i].shuffle([lane + shift for lane in low], rows[i + half])
            for i in range(half)
            for shift in (0, half)
        ]
    return rows
