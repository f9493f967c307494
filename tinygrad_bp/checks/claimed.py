"""A function of plain arrays under test, with a derivative that the user supplies."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from tinygrad_bp import tree
from tinygrad_bp.checks.subject import Function, Subject, leaf_names, plain
from tinygrad_bp.errors import InputError, ShapeError
from tinygrad_bp.nn import Module


class Claimed(Subject):
    """One call of the gradient shows which arguments it covers, and in what form."""

    def __init__(self, function: Function, args: Sequence[Any], argnums: Any, gradient: Any):
        super().__init__(function, args, argnums)
        if any(isinstance(leaf, Module) for leaf in self.leaves):
            raise InputError("With gradient=, pass plain arrays. For a model, use bp.audit.")
        self.gradient = gradient
        answer = self._answer(self.point(), narrow=True)
        self.covered = self._covered(answer)
        given, floats = self._by_leaf(answer), {part.slot: part for part in self.parts}
        for slot, part in floats.items():
            self.leaves[slot] = part.data[()]
        # Whole numbers that are given a gradient are no labels or indices.
        self.parts = [
            part
            for part in self._find_parts("fiu")
            if given[part.slot] is not None and (part.slot in floats or _nonzero(given[part.slot]))
        ]
        if not self.parts:
            raise InputError("gradient= gave nothing but None.")
        several = sum(y.size for y in self.outputs(self.point(), narrow=True)) > 1
        self.summed = several and all(np.shape(given[p.slot]) == p.data.shape for p in self.parts)

    def outputs(self, x: Any, narrow: bool = False) -> list[Any]:
        results = tree.flatten(self._call(self.function, self._split(x, narrow)))[0]
        arrays = [plain(y, "The function's result") for y in results]
        return [np.asarray(sum(y.sum() for y in arrays))] if self.summed else arrays

    def _answer(self, x: Any, narrow: bool) -> Any:
        if callable(self.gradient):
            return self._call(self.gradient, self._split(x, narrow))
        return self.gradient

    def _covered(self, answer: Any) -> list[int] | int:
        """The arguments that the answer has an item for, or the one whose gradient it is."""
        with_floats = sorted({part.argument for part in self.parts})
        first, count = self.parts[0], 0
        scalars = not any(part.data.ndim for part in self.parts)
        if isinstance(answer, tuple | list) or (scalars and getattr(answer, "ndim", 0) == 1):
            count = len(answer)
        for arguments in (self.chosen, with_floats):
            if count == len(arguments) > 1:
                return arguments
        single = self.argument_structures[first.argument] is None
        # Otherwise, as SciPy's jac(x, *args), it is for the first argument alone.
        return (
            [first.argument] if type(answer) is tuple and count == 1 and single else first.argument
        )

    def _by_leaf(self, answer: Any) -> list[Any]:
        """What the gradient says for each leaf of the arguments, or None."""
        if isinstance(self.covered, int):
            nests = {self.covered: answer}
        else:
            nests = dict(zip(self.covered, answer, strict=True))
        leaves: list[Any] = []
        for i, structure in enumerate(self.argument_structures):
            if (nest := nests.get(i)) is None:
                leaves += [None for _ in leaf_names(structure, "")]
                continue
            listed = structure is not None and isinstance(nest, np.ndarray) and nest.ndim
            try:
                leaves += tree.leaves_like(structure, list(nest) if listed else nest)
            except ValueError as error:
                raise InputError(
                    f"The gradient is not arranged like argument {i}: {error}"
                ) from None
        return leaves

    def derivative(self, x: Any, weights: Any, narrow: bool = False) -> Any:
        blocks, count, given = [], weights.shape[1], self._by_leaf(self._answer(x, narrow))
        for name, _, slot, data, _ in self.parts:
            block = plain(given[slot], f"The gradient of {name}")
            fits = block.shape[block.ndim - data.ndim :] == data.shape or data.size == 1
            if block.size != count * data.size or not fits:
                results = f" and the function has {count} results" * (count > 1)
                raise ShapeError(
                    f"the gradient for {name} has shape {block.shape}, but {name} has shape "
                    f"{data.shape}{results}."
                )
            blocks.append(block.reshape(count, data.size))
        jacobian = np.concatenate(blocks, axis=1, dtype=float)
        # Where each row takes one result, a product would only spread NaN about.
        return jacobian if len(weights) == count else weights @ jacobian


def _nonzero(x: Any) -> bool:
    x = np.asarray(x)
    return x.dtype.kind in "fiu" and bool(x.any())
