"""The function under test, as a map between flat float64 vectors with a claimed derivative."""

import inspect
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from numbers import Real
from typing import Any, NamedTuple

import numpy as np

from tinygrad_bp import tree
from tinygrad_bp.engine import Value, as_operand, read, recorded_sweep, switched
from tinygrad_bp.engine.discard import Live
from tinygrad_bp.engine.intake import as_array, float_type, stored
from tinygrad_bp.engine.node import ancestors, is_leaf
from tinygrad_bp.engine.sweep import has_nan, sweep
from tinygrad_bp.errors import InputError
from tinygrad_bp.nn import Module
from tinygrad_bp.transforms.custom import Primitive

Function = Callable[..., Any]
_UPSTREAM = -0.5  # With a seed of 1, a rule that forgets its upstream gradient would pass.


class Part(NamedTuple):
    """One array among the arguments, whose gradient is checked."""

    name: str
    argument: int
    slot: int  # Its place among the leaves of all arguments.
    data: Any
    parameter: Value | None  # The caller's own Value, which f may reach by another name.


def plain(x: Any, what: str) -> Any:
    """The numbers in a Value, an array or a list of either."""
    x = as_operand(x, what)
    return np.asarray(read(x) if isinstance(x, Value) else x)


def leaf_names(structure: tree.Structure, name: str) -> Iterator[str]:
    if structure is None:
        yield name
        return
    _, keys, children = structure
    for key, child in zip(keys or range(len(children)), children, strict=True):
        yield from leaf_names(child, f"{name}[{key!r}]")


def _argument_names(function: Function, count: int) -> list[str]:
    if isinstance(function, Primitive):
        function = function.op.forward.function  # type: ignore[attr-defined]
    try:
        parameters = list(inspect.signature(function).parameters.values())
    except (TypeError, ValueError):
        parameters = []
    names = [p.name for p in parameters if p.kind in (p.POSITIONAL_ONLY, p.POSITIONAL_OR_KEYWORD)]
    return names[:count] + [f"args[{i}]" for i in range(len(names), count)]


def _lists_as_arrays(x: Any) -> Any:
    if type(x) is dict:
        return {key: _lists_as_arrays(item) for key, item in x.items()}
    if type(x) not in (list, tuple):
        return x
    items = type(x)(map(_lists_as_arrays, x))
    pairs = zip(x, items, strict=True)
    numbers = all(isinstance(a, Real | list) and isinstance(b, Real | np.ndarray) for a, b in pairs)
    regular = type(x) is list and numbers and len(set(map(np.shape, items))) == 1
    return np.array(items) if regular else items


class Subject:
    """`function(*args)`. Subclasses say how to call it, and where its derivative comes from."""

    def __init__(self, function: Function, args: Sequence[Any], argnums: Any) -> None:
        self.function, self.summed = function, False
        self.leaves, self.structure = tree.flatten(_lists_as_arrays(tuple(args)))
        self.argument_structures = self.structure[2] if self.structure else ()
        chosen = range(len(args)) if argnums is None else np.atleast_1d(argnums).tolist()
        if not all(type(i) is int and -len(args) <= i < len(args) for i in chosen):
            raise InputError(f"argnums is {argnums}, but {len(args)} arguments came.")
        self.chosen = [i % len(args) for i in chosen]
        # Integers are labels, indices or sizes, unless there is nothing else to check.
        self.parts = list(self._find_parts("f")) or list(self._find_parts("fiu"))
        if not sum(part.data.size for part in self.parts):
            raise InputError(
                "check_gradient needs numbers to check at, as in check_gradient(f, x)."
            )

    @property
    def narrow(self) -> bool:
        """Whether some of the numbers are float32."""
        return any(part.data.dtype == np.float32 for part in self.parts)

    def _find_parts(self, kinds: str) -> Iterator[Part]:
        names = _argument_names(self.function, len(self.argument_structures))
        places = [
            (i, name)
            for i, structure in enumerate(self.argument_structures)
            for name in leaf_names(structure, names[i])
        ]
        seen = set()
        for slot, ((argument, name), leaf) in enumerate(zip(places, self.leaves, strict=True)):
            members = {name: leaf} if argument in self.chosen else {}
            if members and isinstance(leaf, Module):
                members = {f"{name}.{path}": p for path, p in leaf.named_parameters().items()}
            for path, x in members.items():
                if isinstance(x, Value):
                    if x not in seen or not is_leaf(x):
                        yield Part(path, argument, slot, plain(x, path), x if is_leaf(x) else None)
                    seen.add(x)
                elif isinstance(x, Real | complex) or hasattr(x, "__array__"):
                    data = as_array(x, f"check_gradient ({path})")
                    if data.dtype.kind in kinds:
                        yield Part(path, argument, slot, data.astype(float_type(data.dtype)), None)

    def point(self) -> Any:
        """All the numbers that are checked, in one vector."""
        return np.concatenate([part.data.ravel() for part in self.parts], dtype=float)

    def _split(self, x: Any, narrow: bool) -> list[Any]:
        arrays, start = [], 0
        for part in self.parts:
            piece = x[start : (start := start + part.data.size)].reshape(part.data.shape)
            arrays.append(piece.astype(part.data.dtype if narrow else float)[()])
        return arrays

    def _call(self, function: Function, inputs: list[Any]) -> Any:
        leaves = [x.copy() if type(x) is np.ndarray else x for x in self.leaves]
        for part, x in zip(self.parts, inputs, strict=True):
            if not isinstance(leaves[part.slot], Module):
                leaves[part.slot] = x
        result = function(*tree.unflatten(self.structure, leaves))
        if result is None:
            raise InputError(f"{getattr(function, '__name__', 'The function')} returned None.")
        return result

    def outputs(self, x: Any, narrow: bool = False) -> list[Any]:
        """The function's results at `x`. With `narrow`, float32 arguments stay float32."""
        raise NotImplementedError

    def derivative(self, x: Any, weights: Any, narrow: bool = False) -> Any:
        """The claimed gradient of each weighted sum of the results: one row per row of weights."""
        raise NotImplementedError


class Recorded(Subject):
    """A function of Values, with the engine's derivative. Each `deepen` goes one order up."""

    def deepen(self, rng: np.random.Generator) -> None:
        """Replace the function by its gradient; for a tensor, by that of a random weighted sum."""
        shapes = [y.shape for y in self.outputs(self.point())]
        weights = [rng.uniform(0.5, 1.5, shape) if shapes != [()] else 1.0 for shape in shapes]
        self.cotangents = (*self.cotangents, weights)

    cotangents: tuple[list[Any], ...] = ()

    @contextmanager
    def _recording(self, x: Any, narrow: bool) -> Iterator[tuple[list[Value], list[Any]]]:
        lent = [(p.parameter, p.parameter._data) for p in self.parts if p.parameter is not None]
        try:
            inputs = []
            for part, data in zip(self.parts, self._split(x, narrow), strict=True):
                inputs.append(Value(0.0) if part.parameter is None else part.parameter)
                inputs[-1]._data = stored(data)
            with switched(recording=True, transforming=True):
                results = tree.flatten(self._call(self.function, inputs))[0]
                outputs = [as_operand(y, "The function's result") for y in results]
                for weights in self.cotangents:
                    grads = recorded_sweep(*_seeded(inputs, outputs, weights), live={})
                    outputs = [_gradient_of(v, grads) for v in inputs]
            yield inputs, outputs
        finally:
            for parameter, data in lent:
                parameter._data = data

    def outputs(self, x: Any, narrow: bool = False) -> list[Any]:
        with self._recording(x, narrow) as (_, outputs):
            return [plain(y, "The function's result") for y in outputs]

    def derivative(self, x: Any, weights: Any, narrow: bool = False) -> Any:
        rows = []
        with self._recording(x, narrow) as (inputs, outputs):
            ends = np.cumsum([np.size(y) for y in outputs])[:-1]
            for row in weights:
                order, seeds = _seeded(inputs, outputs, np.split(_UPSTREAM * row, ends))
                grads = sweep(order, seeds)
                if any(has_nan(grads.get(v)) for v in inputs):
                    grads = sweep(order, seeds, live={y: Live(g != 0) for y, g in seeds.items()})
                rows.append(np.concatenate([np.ravel(_gradient_of(v, grads)) for v in inputs]))
        return np.array(rows, float) / _UPSTREAM


def _seeded(inputs: list[Value], outputs: list[Any], weights: Any) -> tuple[list[Any], Any]:
    seeds: dict[Value, Any] = {}
    for y, weight in zip(outputs, weights, strict=True):
        if isinstance(y, Value):
            seeds[y] = seeds.get(y, 0) + np.reshape(weight, y.shape).astype(y.dtype)
    return ancestors(seeds, Value, min(v._serial for v in inputs) - 1), seeds


def _gradient_of(node: Value, grads: Any) -> Any:
    return np.zeros(node.shape, node.dtype) if grads.get(node) is None else grads[node]
