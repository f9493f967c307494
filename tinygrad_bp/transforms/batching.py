"""How each kind of op is applied to a whole batch. The batch is always the first axis."""

from typing import Any

import numpy as np

from tinygrad_bp.engine import apply
from tinygrad_bp.functions.products import matmul
from tinygrad_bp.functions.shapes import moveaxis, stack
from tinygrad_bp.ops import Op, reductions, structure


def apply_to_batch(op: Op, operands: list[Any], mapped: list[bool], params: Any, size: int) -> Any:
    """The op's result for each example. Operands that aren't `mapped` are the same for all."""
    if op is reductions.matmul and not mapped[1] and operands[1].ndim == 2:
        return matmul(*operands)  # One large product.
    if op.kind in ("elementwise", "matrix"):
        return apply(op, *_aligned(operands, mapped, op.core), **params)
    if op.kind == "opaque":
        pairs = list(zip(operands, mapped, strict=True))
        examples = ([x[i] if is_mapped else x for x, is_mapped in pairs] for i in range(size))
        return stack([apply(op, *example, **params) for example in examples])
    if op in (structure.gather, structure.scatter):
        return _index_batch(op, operands, mapped, params, size)
    operands = [_with_batch(*pair, size) for pair in zip(operands, mapped, strict=True)]
    if op is structure.broadcast:
        operands = [padded(operands[0], len(params["shape"]))]
    shifted = {name: _shifted(name, param, size) for name, param in params.items()}
    return apply(op, *operands, **shifted)


def _shifted(name: str, param: Any, size: int) -> Any:
    """A parameter that describes one example, as it describes the batch."""
    match name:
        case "axis":
            return param + 1 if isinstance(param, int) else tuple(axis + 1 for axis in param)
        case "axes":
            return (0, *_shifted("axis", param, size))
        case "shape":
            return (size, *param)
        case "key":
            return (slice(None), *param)
        case "keys":
            return tuple(_shifted("key", key, size) for key in param)
    return param


def _with_batch(x: Any, is_mapped: bool, size: int) -> Any:
    return x if is_mapped else apply(structure.broadcast, x, shape=(size, *np.shape(x)))


def padded(x: Any, rank: int) -> Any:
    """A batch whose examples have axes of length 1 put in front, up to this rank."""
    missing = rank + 1 - x.ndim
    if not missing:
        return x
    return apply(structure.reshape, x, shape=(x.shape[0], *(1,) * missing, *x.shape[1:]))


def _aligned(operands: list[Any], mapped: list[bool], core: tuple[int, ...] = ()) -> list[Any]:
    """Operands that broadcast against each other just as their examples do."""
    triples = list(zip(operands, mapped, core or [0] * len(operands), strict=False))
    rank = max(getattr(x, "ndim", 0) - is_mapped - own for x, is_mapped, own in triples)
    return [padded(x, rank + own) if is_mapped else x for x, is_mapped, own in triples]


def _index_batch(op: Op, operands: list[Any], mapped: list[bool], params: Any, size: int) -> Any:
    x, *indices = operands
    indices = _aligned(indices, mapped[1:])
    if op is structure.gather and not mapped[0]:
        return apply(op, x, *indices)
    rank = max(index.ndim - is_mapped for index, is_mapped in zip(indices, mapped[1:], strict=True))
    if not any(mapped[1:]):
        # Moving the batch behind the indexed axes is faster than indexing it too.
        if op is structure.gather:
            return moveaxis(apply(op, moveaxis(x, 0, -1), *indices), -1, 0)
        return moveaxis(
            apply(op, moveaxis(x, 0, -1), *indices, shape=(*params["shape"], size)), -1, 0
        )
    examples = np.arange(size).reshape(size, *(1,) * rank)
    shifted = {name: _shifted(name, param, size) for name, param in params.items()}
    return apply(op, _with_batch(x, mapped[0], size), examples, *indices, **shifted)
