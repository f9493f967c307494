"""A pass that groups instructions into kernels: one loop nest each, with no arrays in between.

It works from the last instruction to the first. Each joins the earliest kernel that uses it, if
that loops over the same shape and needs only the element at hand. So nothing is computed twice,
and instructions only ever move later.
"""

from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from tinygrad_bp.compiler.native.lower import (
    ALLOCATE,
    ELIMINATE,
    FOREIGN,
    REDUCTIONS,
    REQUIRE,
    STORE,
    TAKE,
    VIEW,
    layout,
)
from tinygrad_bp.ops.reductions import matmul
from tinygrad_bp.program import Instruction, Shape

_SHORTEST_PIECE, _LONGEST_PIECE = 32, 128
_CLOSED = frozenset({FOREIGN, REQUIRE, ELIMINATE})  # Nothing joins their kernels.


@dataclass(slots=True)
class Kernel:
    """Instructions that run in one loop nest. With no shape, nothing may join it."""

    shape: Shape | None
    body: list[Instruction] = field(default_factory=list)
    takes_product: bool = True


def fuse(instructions: list[Instruction]) -> list[Kernel]:
    """The kernels, in the order in which they run."""
    kernels: list[Kernel] = []  # Latest first, so a higher number runs earlier.
    earliest_use: dict[Instruction, int] = {}
    needed_whole: dict[Instruction, int] = {}  # The earliest kernel that needs it in memory.
    newest: dict[Any, int] = {}

    for x in reversed(instructions):
        op = x.op
        if op is None or op is VIEW or op is ALLOCATE:
            continue
        result = layout(x.params["target"])[0] if op is STORE else x
        user = number = earliest_use.get(result, -1)
        alone = op in _CLOSED or (op is STORE and len(x.operands) > 1)
        shape: Any = x.shape
        # Scalars, and reductions of one kind, also share a kernel with unrelated neighbours.
        family: Any = None if shape or alone else ()
        limit = needed_whole.get(result, -1)
        if op in REDUCTIONS:
            shape, limit = x.operands[0].shape, user
            family = (shape, x.params["axis"])
        if family is not None:
            number = newest.get(family, -1)

        if (
            number <= limit
            or number < user
            or alone
            or kernels[number].shape != shape
            or (op is STORE and shape and not x.params.get("is_tile"))
            or (op is matmul and not kernels[number].takes_product)
        ):
            number = newest[family] = len(kernels)
            kernels.append(Kernel(None if op in _CLOSED else shape))
        kernel = kernels[number]
        kernel.body.append(x)
        if op is matmul or op in REDUCTIONS or alone:
            kernel.takes_product = False

        if op is STORE:
            earliest_use[result] = number
        for position, operand in enumerate(x.operands):
            whole = op is matmul or (op is TAKE and not position) or (op is STORE and position)
            if operand.op is VIEW:
                operand, whole = operand.operands[0], True
            if earliest_use.get(operand, -1) < number:
                earliest_use[operand] = number
            if (whole or operand.op is ALLOCATE) and needed_whole.get(operand, -1) < number:
                needed_whole[operand] = number
    return [
        Kernel(kernel.shape, piece)
        for kernel in reversed(kernels)
        for piece in _pieces(kernel.body[::-1])
    ]


def _pieces(body: list[Instruction]) -> Iterator[list[Instruction]]:
    """A long body, cut so that an unrolled loop gives the same few pieces over and over.

    Equal pieces are compiled once. Each cut goes where a hash of the ops just before it is least,
    which depends on those ops alone and so falls at the same places in every round.
    """
    start = 0
    if len(body) > _LONGEST_PIECE:
        codes: dict[Any, int] = {}
        tokens = np.array([codes.setdefault(x.op, len(codes) + 1) for x in body], np.uint64)
        weights = np.random.default_rng(0).integers(2**63, size=_SHORTEST_PIECE, dtype=np.uint64)
        hashes = np.convolve(tokens, weights)
        while len(body) - start > _LONGEST_PIECE:
            latest_first = hashes[start + _LONGEST_PIECE : start + _SHORTEST_PIECE : -1]
            cut = start + _LONGEST_PIECE - int(latest_first.argmin())
            yield body[start:cut]
            start = cut
    yield body[start:]
