"""`vmap`: record a function on one example, then replay the recording on the whole batch."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from tinygrad_bp import tree
from tinygrad_bp.engine import (
    Node,
    Traced,
    Value,
    apply,
    current_mode,
    make_node,
    switched,
    value_from,
)
from tinygrad_bp.engine.intake import stored
from tinygrad_bp.engine.node import ancestors, call_of, next_serial, snapshot
from tinygrad_bp.errors import InputError, ShapeError
from tinygrad_bp.functions.dispatch import array_of
from tinygrad_bp.functions.shapes import moveaxis
from tinygrad_bp.ops import identity, structure
from tinygrad_bp.transforms.batching import apply_to_batch
from tinygrad_bp.transforms.derivatives import Function, Transformed


class Mapping:
    """`function(*examples)`, recorded so that it can be run on batches of such examples."""

    def __init__(self, function: Callable[..., Sequence[Any]], batches: Sequence[Any]) -> None:
        start, outer = next_serial(), current_mode().mapped
        self.inputs = [_example_of(batch) for batch in batches]
        mapped = set() if outer is None else outer
        mapped.update(example._serial for example in self.inputs)
        checks: list[Node] = []
        with switched(mapped=mapped, checks=checks, transforming=True):
            self.outputs = [array_of(y, "The mapped result") for y in function(*self.inputs)]
        reached = dict.fromkeys(self.inputs)
        roots = [y for y in self.outputs if isinstance(y, Node)] + checks
        for node in reversed(ancestors(roots, Node, start)):
            if any(isinstance(x, Node) and x in reached for x in call_of(node)[0]):
                reached[node] = None
        for check in checks:
            if check not in reached:  # It is the same for every example, but not for every call.
                apply(check._op, *call_of(check)[0], **call_of(check)[2])  # type: ignore[arg-type]
        self.steps: list[Any] = list(reached)[len(self.inputs) :]

    def __call__(self, batches: Sequence[Any]) -> list[Any]:
        size = len(batches[0])
        results: dict[Node, Any] = dict(zip(self.inputs, batches, strict=True))
        # Each result is dropped after its last use, as a batch of every step may not fit in memory.
        last_use = {x: y for y in self.steps for x in call_of(y)[0] if isinstance(x, Node)}
        last_use.update({y: None for y in self.outputs if isinstance(y, Node)})
        for node in self.steps:
            operands, saved, params = call_of(node)
            mapped = [isinstance(x, Node) and x in results for x in operands]
            given = [
                results[x] if is_mapped else _unchanged(x, data)
                for x, data, is_mapped in zip(operands, saved, mapped, strict=True)
            ]
            results[node] = apply_to_batch(node._op, given, mapped, params, size)
            for x, is_mapped in zip(operands, mapped, strict=True):
                if is_mapped and last_use[x] is node:
                    results.pop(x, None)
        return [
            results[y]
            if isinstance(y, Node) and y in results
            else apply(structure.broadcast, y, shape=(size, *y.shape))
            for y in self.outputs
        ]


def _example_of(batch: Any) -> Node:
    numbers = snapshot(batch) if isinstance(batch, Node) else batch
    first = np.array(numbers[0] if len(numbers) else np.zeros(batch.shape[1:], batch.dtype))[()]
    if isinstance(batch, Value):
        # Not a leaf, so that `x += 1` and deepcopy act as they do on any computed Value.
        return make_node(Value, stored(first), identity.copy, ((first,), (first,), {}))  # type: ignore[no-any-return]
    example = Traced.result(first)
    example.memory["argument"] = True
    return example


def _unchanged(operand: Any, data: Any) -> Any:
    """An operand that all examples share, with the numbers that it had when it was used."""
    if isinstance(operand, Value) and not current_mode().tracing and operand._data is not data:
        return apply(identity.alias, operand, data)
    return operand


def _vmap(function: Function, args: Any, in_axes: Any, out_axes: Any) -> Any:
    leaves, structure = tree.flatten(args)
    axes = _axis_of_each_leaf(in_axes, args)
    positions = [position for position, axis in enumerate(axes) if axis is not None]
    batches = [_batch_first(array_of(leaves[i], "vmap"), axes[i]) for i in positions]
    sizes = sorted({len(batch) for batch in batches})
    if len(sizes) != 1:
        raise ShapeError(
            f"vmap needs mapped axes of one length, but got {sizes or 'none'}. "
            "Give None in in_axes for each argument that all examples share."
        )
    result_structure = None

    def flat(*examples: Any) -> list[Any]:
        nonlocal result_structure
        for position, example in zip(positions, examples, strict=True):
            leaves[position] = example
        outputs, result_structure = tree.flatten(function(*tree.unflatten(structure, leaves)))
        return outputs

    mapping = Mapping(flat, batches)
    results = []
    places = _axis_of_each_leaf(out_axes, tree.unflatten(result_structure, mapping.outputs))
    for result, example, place in zip(mapping(batches), mapping.outputs, places, strict=True):
        if place is None:
            raise InputError("vmap needs an axis for each result, but out_axes has None.")
        result = moveaxis(result, 0, place)
        if isinstance(example, Value) and not isinstance(result, Value):
            result = value_from(result, identity.leaf)
        results.append(result if isinstance(result, Node) else np.array(result))
    return tree.unflatten(result_structure, results)


def _batch_first(x: Any, axis: Any) -> Any:
    if not -x.ndim <= axis < x.ndim:
        raise ShapeError(
            f"vmap cannot map axis {axis} of shape {x.shape}. Give None in in_axes for an argument "
            "that all examples share, and turn a list of examples into an array."
        )
    return moveaxis(x, axis, 0)


def _axis_of_each_leaf(axes: Any, argument: Any) -> list[Any]:
    if axes is None or isinstance(axes, int | np.integer):
        return [axes] * len(tree.flatten(argument)[0])
    if isinstance(axes, dict) and isinstance(argument, dict) and set(axes) == set(argument):
        axes, argument = [axes[key] for key in argument], list(argument.values())
    if not all(isinstance(x, tuple | list) for x in (axes, argument)) or len(axes) != len(argument):
        raise InputError(
            f"vmap got the axes {axes!r}. Give an integer, None, or one for each item."
        )
    return [axis for pair in zip(axes, argument, strict=True) for axis in _axis_of_each_leaf(*pair)]


def vmap(function: Function, in_axes: Any = 0, out_axes: Any = 0) -> Function:
    """`function`, applied to each example along an axis, in whole-array operations.

    `in_axes` is one axis for all arguments, or a tuple with an axis, or None, for each.

    >>> vmap(grad(lambda w, x: (w * x) ** 2), in_axes=(None, 0))(1.0, np.array([1.0, 2.0]))
    array([2., 8.])
    """
    return Transformed(_vmap, function, in_axes, out_axes)
