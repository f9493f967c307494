"""Gradients and products with the Jacobian."""

import functools
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from tinygrad_bp import tree
from tinygrad_bp.collector import without_full_searches
from tinygrad_bp.engine import Value, current_mode
from tinygrad_bp.errors import GradientError, InputError, ShapeError
from tinygrad_bp.transforms.recording import Recording, seed_for, zeros_like

Function = Callable[..., Any]
Argnums = int | Sequence[int]


class Transformed:
    """A function made from another. Unlike a closure, it can be pickled."""

    def __init__(self, transform: Function, function: Function, *settings: Any) -> None:
        if not callable(function):
            raise InputError(
                f"Expected a function to transform, but got {type(function).__name__}."
            )
        self.transform, self.function, self.settings = transform, function, settings
        self.__name__ = f"{transform.__name__.strip('_')}_{getattr(function, '__name__', 'f')}"

    def __call__(self, *args: Any, **keywords: Any) -> Any:
        function = functools.partial(self.function, **keywords) if keywords else self.function
        return without_full_searches(self.transform, function, args, *self.settings)

    def __repr__(self) -> str:
        return f"<function {self.__name__}>"


def _positions(argnums: Argnums, given: Any, count: int) -> list[int]:
    positions = []
    for position in given:
        if not isinstance(position, (int, np.integer)):
            raise InputError(f"argnums must be a position or a tuple of them, not {argnums!r}.")
        if not -count <= position < count:
            raise InputError(f"argnums is {argnums}, but {count} positional arguments came.")
        if position % count in positions:
            raise InputError(f"argnums {argnums} names an argument twice.")
        positions.append(int(position % count))
    return positions


class Call(Recording):
    """A recording of `function(*args)`, whose chosen arguments and result may be nested."""

    def __init__(
        self, function: Function, args: Sequence[Any], argnums: Argnums, has_aux: bool = False
    ) -> None:
        single = not isinstance(argnums, (tuple, list, range))
        positions = _positions(argnums, [argnums] if single else argnums, len(args))
        chosen = tuple([args[position] for position in positions])
        inputs, self.input_structure = tree.flatten(chosen[0] if single else chosen)

        def flat(*leaves: Any) -> list[Any]:
            rebuilt, arguments = tree.unflatten(self.input_structure, leaves), list(args)
            for position, argument in zip(positions, [rebuilt] if single else rebuilt, strict=True):
                arguments[position] = argument
            result = function(*arguments)
            if has_aux:
                if not isinstance(result, tuple | list) or len(result) != 2:
                    raise InputError("With has_aux=True, the function must return (result, aux).")
                result, self.aux = result
            outputs, self.output_structure = tree.flatten(result)
            return outputs

        self.has_aux = has_aux
        super().__init__(flat, inputs)

    def like_inputs(self, leaves: Sequence[Any], nested: bool | None = None) -> Any:
        """Results for the caller, arranged as the chosen arguments are."""
        return tree.unflatten(self.input_structure, [self.export(x, nested) for x in leaves])

    def like_outputs(self, leaves: Sequence[Any], nested: bool | None = None) -> Any:
        """Results for the caller, arranged as the function's result is."""
        return tree.unflatten(self.output_structure, [self.export(x, nested) for x in leaves])

    def with_aux(self, result: Any) -> Any:
        """`result`, paired with the auxiliary output if there is one."""
        return (result, self.export_aside(self.aux)) if self.has_aux else result

    def gradient(self) -> Any:
        """The gradient of a scalar result."""
        output = self.outputs[0] if self.output_structure is None else None
        if output is None or getattr(output, "size", 1) != 1:
            got = "several results" if output is None else f"shape {np.shape(output)}"
            raise GradientError(
                f"grad needs a function that returns one number, but got {got}. Sum the result, "
                "use bp.jacobian, or pass has_aux=True to return (result, extras)."
            )
        return self.like_inputs(self.pull_back([zeros_like(output) + 1]))


def _seeds(structure: tree.Structure, nodes: list[Any], given: Any, what: str) -> list[Any]:
    try:
        leaves = tree.leaves_like(structure, given)
    except ValueError as error:
        raise ShapeError(f"The {what}s are not arranged like their values: {error}") from None
    return [seed_for(node, leaf, what) for node, leaf in zip(nodes, leaves, strict=True)]


def _tracked(call: Recording, seeds: list[Any]) -> bool:
    return call.nested or (current_mode().recording and any(isinstance(x, Value) for x in seeds))


def _grad(function: Function, args: Any, argnums: Argnums, has_aux: bool) -> Any:
    call = Call(function, args, argnums, has_aux)
    return call.with_aux(call.gradient())


def grad(function: Function, argnums: Argnums = 0, has_aux: bool = False) -> Function:
    """The function that gives the gradient of a scalar `function`.

    `argnums` chooses the argument, or a tuple of them; each may be nested lists, tuples and dicts.
    With `has_aux`, `function` returns `(result, aux)` and the new one `(gradient, aux)`.

    >>> grad(lambda x: np.sum(x**2))(np.array([1.0, 2.0]))
    array([2., 4.])
    >>> grad(grad(lambda x: x**3))(2.0)
    12.0
    """
    return Transformed(_grad, function, argnums, has_aux)


def _value_and_grad(function: Function, args: Any, argnums: Argnums, has_aux: bool) -> Any:
    call = Call(function, args, argnums, has_aux)
    gradient = call.gradient()
    return call.with_aux(call.like_outputs(call.outputs)), gradient


def value_and_grad(function: Function, argnums: Argnums = 0, has_aux: bool = False) -> Function:
    """As `grad`, but giving `(result, gradient)`, or `((result, aux), gradient)`.

    >>> value_and_grad(lambda p: p["a"] * p["b"])({"a": 2.0, "b": 3.0})
    (6.0, {'a': 3.0, 'b': 2.0})
    """
    return Transformed(_value_and_grad, function, argnums, has_aux)


def vjp(function: Function, *args: Any, has_aux: bool = False) -> tuple[Any, ...]:
    """`(result, pullback)`, and then `aux` if asked for.

    The pullback takes a gradient of the result, and returns a tuple with one for each argument.

    >>> result, pullback = vjp(lambda x, y: x * y, 2.0, 3.0)
    >>> pullback(10.0)
    (30.0, 20.0)
    """
    call = Call(function, args, range(len(args)), has_aux)
    result, pullback = call.like_outputs(call.outputs), functools.partial(_pullback, call)
    return (result, pullback, call.export_aside(call.aux)) if has_aux else (result, pullback)


def _pullback(call: Call, cotangent: Any) -> Any:
    seeds = _seeds(call.output_structure, call.outputs, cotangent, "cotangent")
    return call.like_inputs(call.pull_back(seeds), _tracked(call, seeds))


def jvp(
    function: Function, args: Sequence[Any], tangents: Sequence[Any], has_aux: bool = False
) -> tuple[Any, ...]:
    """`(result, tangent)`: how the result moves as the arguments move along `tangents`.

    >>> jvp(lambda x, y: x * y, (2.0, 3.0), (1.0, 0.0))
    (6.0, 3.0)
    """
    if not isinstance(args, tuple | list) or not isinstance(tangents, tuple | list):
        raise InputError("jvp takes tuples of arguments and tangents, as in jvp(f, (x,), (v,)).")
    call = Call(function, args, range(len(args)), has_aux)
    seeds = _seeds(call.input_structure, call.inputs, tangents, "tangent")
    tangent = call.like_outputs(call.transposed().pull_back(seeds), _tracked(call, seeds))
    result = call.like_outputs(call.outputs)
    return (result, tangent, call.export_aside(call.aux)) if has_aux else (result, tangent)


def _hvp(function: Function, args: Any) -> Any:
    if len(args) < 2:
        raise InputError("hvp(f) takes a point and a direction, as in hvp(f)(x, v).")
    x, direction, *rest = args
    return _pullback(Call(grad(function), (x, *rest), 0), direction)


def hvp(function: Function) -> Function:
    """The function `(x, v, *args)` that gives the Hessian at `x` times `v`, as SciPy's `hessp`.

    >>> hvp(lambda x: np.sum(x**3))(np.array([1.0, 2.0]), np.array([1.0, 1.0]))
    array([ 6., 12.])
    """
    return Transformed(_hvp, function)
