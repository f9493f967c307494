"""Whole Jacobians and Hessians, from one sweep that carries every row at once."""

from collections.abc import Iterator
from itertools import accumulate, pairwise
from typing import Any

import numpy as np

from tinygrad_bp import tree
from tinygrad_bp.engine import switched
from tinygrad_bp.engine.sweep import has_nan
from tinygrad_bp.functions.shapes import concatenate, reshape, transpose
from tinygrad_bp.transforms.derivatives import Argnums, Call, Function, Transformed, grad
from tinygrad_bp.transforms.mapping import Mapping
from tinygrad_bp.transforms.recording import Recording, zeros_like

_BATCH_ELEMENTS = 2**22  # Rows go in batches, so that no intermediate result outgrows this.


def _jacobian(function: Function, args: Any, argnums: Argnums, has_aux: bool) -> Any:
    call = Call(function, args, argnums, has_aux)
    if _total_size(call.inputs) < _total_size(call.outputs):
        columns = _blocks(call.transposed())
        typed = [
            [b if b.dtype == x.dtype else b.astype(x.dtype) for b in column]
            for column, x in zip(columns, call.inputs, strict=True)
        ]
        blocks = [[transpose(block) for block in row] for row in zip(*typed, strict=True)]
    else:
        blocks = _blocks(call)
    rows = [
        call.like_inputs(
            [reshape(b, np.shape(y) + x.shape) for b, x in zip(row, call.inputs, strict=True)]
        )
        for row, y in zip(blocks, call.outputs, strict=True)
    ]
    return call.with_aux(tree.unflatten(call.output_structure, rows))


def _total_size(nodes: list[Any]) -> int:
    return sum(np.size(node) for node in nodes)


def _blocks(recording: Recording) -> list[list[Any]]:
    """For each output and input, the matrix of derivatives with a row per output element."""
    symbolic = recording.symbolic
    matrices = _rows(recording, symbolic, masked=symbolic)
    if not symbolic and any(map(has_nan, matrices)):
        # One row's infinite derivative must not spoil the rows that don't depend on it.
        matrices = _rows(recording, symbolic, masked=True)
    bounds = list(pairwise(accumulate((np.size(y) for y in recording.outputs), initial=0)))
    return [matrices] if len(bounds) == 1 else [[m[a:b] for m in matrices] for a, b in bounds]


def _rows(recording: Recording, symbolic: bool, masked: bool) -> list[Any]:
    count = _total_size(recording.outputs)
    if not count:
        return [np.zeros((0, x.size), x.dtype) for x in recording.inputs]
    widest = max(1, count, *(node.size for node in recording.order))
    parts, mapping = [], None
    with switched(sweeping=True), np.errstate(all="ignore"):
        for seeds in _basis(recording.outputs, count, max(1, _BATCH_ELEMENTS // widest)):
            mapping = mapping or Mapping(lambda *s: recording.sweep(s, symbolic, masked), seeds)
            parts.append(mapping(seeds))
    joined = parts[0] if len(parts) == 1 else map(concatenate, zip(*parts, strict=True))
    return [
        reshape(rows, (count, x.size)) for rows, x in zip(joined, recording.inputs, strict=True)
    ]


def _basis(outputs: list[Any], count: int, batch: int) -> Iterator[list[Any]]:
    """The rows of the identity matrix, in batches, cut to the outputs' shapes."""
    for first in range(0, count, batch):
        rows, offset, seeds = min(batch, count - first), 0, []
        for y in outputs:
            block = np.eye(rows, np.size(y), first - offset, zeros_like(y).dtype)
            seeds.append(block.reshape(rows, *np.shape(y)))
            offset += np.size(y)
        yield seeds


def jacobian(function: Function, argnums: Argnums = 0, has_aux: bool = False) -> Function:
    """The function that gives every derivative, with shape `result.shape + argument.shape`.

    It sweeps in reverse or forward, whichever needs fewer rows.

    >>> jacobian(lambda x: np.stack([x[0] * x[1], x[1]]))(np.array([2.0, 3.0]))
    array([[3., 2.],
           [0., 1.]])
    """
    return Transformed(_jacobian, function, argnums, has_aux)


def hessian(function: Function, argnums: Argnums = 0, has_aux: bool = False) -> Function:
    """The function that gives the second derivatives of a scalar `function`.

    >>> hessian(lambda x: x[0] ** 2 * x[1])(np.array([2.0, 3.0]))
    array([[6., 4.],
           [4., 0.]])
    """
    return jacobian(grad(function, argnums, has_aux), argnums, has_aux)
