"""Whole Jacobians and Hessians, from sweeps that carry many rows at once."""

from collections.abc import Iterator
from contextlib import suppress
from itertools import accumulate, pairwise
from typing import Any

import numpy as np

from tinygrad_bp import tree
from tinygrad_bp.engine import current_mode, require_no_nan, switched
from tinygrad_bp.errors import NeedsMasks
from tinygrad_bp.functions.shapes import concatenate, reshape, stack
from tinygrad_bp.transforms.derivatives import Argnums, Call, Function, Transformed, grad
from tinygrad_bp.transforms.mapping import Mapping
from tinygrad_bp.transforms.recording import Recording, zeros_like
from tinygrad_bp.transforms.tangents import can_push_forward, push_forward

_FEW_ROWS = 6  # Up to this many, a sweep for each row is quicker than one for a batch.
_BATCH_ELEMENTS = 2**22  # Rows go in batches, so that no intermediate result outgrows this.
_ONE_PASS_ELEMENTS = 2**20


def _jacobian(function: Function, args: Any, argnums: Argnums, has_aux: bool) -> Any:
    mode = current_mode()
    if not (mode.tracing or mode.transforming):
        with suppress(NeedsMasks), switched(hasty=[]):
            call = Call(function, args, argnums, has_aux)
            if not call.nested:  # Else the result may be differentiated when nobody is checking.
                return _assembled(call)
    return _assembled(Call(function, args, argnums, has_aux))


def _assembled(call: Call) -> Any:
    width, height = _total_size(call.inputs), _total_size(call.outputs)
    one_pass = width <= height and _suits_one_pass(call, width)
    if one_pass or width < height:
        matrices = _columns(call, width) if one_pass else _rows(call.transposed())
        columns = _blocks(matrices, call.inputs)
        typed = [
            [b if b.dtype == x.dtype else b.astype(x.dtype) for b in column]
            for column, x in zip(columns, call.inputs, strict=True)
        ]
        blocks = [[block.T for block in row] for row in zip(*typed, strict=True)]
    else:
        blocks = _blocks(_rows(call), call.outputs)
    rows = [
        call.like_inputs(
            [b.reshape(np.shape(y) + x.shape) for b, x in zip(row, call.inputs, strict=True)]
        )
        for row, y in zip(blocks, call.outputs, strict=True)
    ]
    return call.with_aux(tree.unflatten(call.output_structure, rows))


def _total_size(nodes: list[Any]) -> int:
    return sum([getattr(node, "size", 1) for node in nodes])


def _suits_one_pass(call: Call, count: int) -> bool:
    """The short cut keeps every tangent, and doesn't track discarded elements."""
    is_small = 0 < count * sum([node.size for node in call.order]) <= _ONE_PASS_ELEMENTS
    return is_small and current_mode().hasty is not None and can_push_forward(call)


def _columns(call: Call, count: int) -> list[Any]:
    (basis,) = _basis(call.inputs, count, count)
    return [y.reshape(count, y[0].size) for y in push_forward(call, basis)]


def _blocks(matrices: list[Any], nodes: list[Any]) -> list[list[Any]]:
    """The matrices, which have a row for each element of the nodes, cut into one block per node."""
    if current_mode().hasty is not None:
        require_no_nan(matrices)
    if len(nodes) == 1:
        return [matrices]
    bounds = pairwise(accumulate((np.size(y) for y in nodes), initial=0))
    return [[m[a:b] for m in matrices] for a, b in bounds]


def _rows(recording: Recording) -> list[Any]:
    count = _total_size(recording.outputs)
    if not count:
        return [np.zeros((0, x.size), x.dtype) for x in recording.inputs]
    symbolic = recording.symbolic

    def row(*seeds: Any) -> list[Any]:
        # Masked, so that one row's infinite derivative doesn't spoil the rows that don't use it.
        return recording.sweep(seeds, symbolic, masked=True)

    with switched(sweeping=True), np.errstate(all="ignore"):
        if count <= _FEW_ROWS:
            (basis,) = _basis(recording.outputs, count, count)
            joined: Any = map(stack, zip(*map(row, *basis), strict=True))
        else:
            widest = max(count, *(node.size for node in recording.order))
            parts, mapping = [], None
            for seeds in _basis(recording.outputs, count, max(1, _BATCH_ELEMENTS // widest)):
                mapping = mapping or Mapping(row, seeds)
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
