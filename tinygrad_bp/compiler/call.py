"""Runs a function once on stand-ins, and describes that call as a program with ports."""

import inspect
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from tinygrad_bp import tree
from tinygrad_bp.compiler.captured import Captured
from tinygrad_bp.compiler.flatten import Flattener
from tinygrad_bp.compiler.guards import ATOMS
from tinygrad_bp.compiler.trace import Trace
from tinygrad_bp.engine import Node, Traced, Value, as_operand, current_mode, switched
from tinygrad_bp.engine.intake import as_array
from tinygrad_bp.engine.node import is_leaf
from tinygrad_bp.errors import Error, TraceError
from tinygrad_bp.program import Port, Program, needed


class Argument(NamedTuple):
    """One leaf of the arguments. Numbers and arrays have a stand-in, and are run-time inputs."""

    name: str
    given: Any
    stand_in: Traced | None


class TracedCall:
    """Everything that later calls need in order to do what this one did."""

    def __init__(self, function: Callable[..., Any], args: Any, keywords: dict[str, Any]) -> None:
        self.name = getattr(function, "__name__", type(function).__name__)
        self.trace = trace = Trace()
        leaves, self.structure = tree.flatten((args, keywords))
        names = _leaf_names(function, args, keywords)
        self.arguments = [self._argument(*pair) for pair in zip(names, leaves, strict=True)]
        objects = {
            x.name: x.given
            for x in self.arguments
            if x.stand_in is None and not isinstance(x.given, Value)
        }
        self.captured = Captured({self.name: function, **objects})

        given = [x.given if x.stand_in is None else x.stand_in for x in self.arguments]
        rebuilt = tree.unflatten(self.structure, given)
        try:
            with switched(trace=trace), np.errstate(all="ignore"):
                self.results, self.result_structure = tree.flatten(
                    function(*rebuilt[0], **rebuilt[1])
                )
                trace.finish()
                self.outputs = self._outputs()
        except Exception as error:
            self.captured.undo_changes()
            if trace.refusals and not isinstance(error, Error):
                raise trace.refusals[0] from error
            raise
        if refusal := self.captured.undo_changes():
            raise refusal
        after, structure = tree.flatten(rebuilt)
        if structure != self.structure or any(
            x is not y for x, y in zip(after, given, strict=True)
        ):
            raise TraceError(
                f"jit cannot repeat {self.name}'s change to a list or dict argument. "
                "Return a new one."
            )
        self._make_program()

    def _argument(self, name: str, x: Any) -> Argument:
        is_number = type(x) is float or (type(x) is int and abs(x) < 2**63)
        if not (is_number or type(x) is np.ndarray or isinstance(x, np.number | np.memmap)):
            if hasattr(type(x), "__array__") and not isinstance(x, (*ATOMS, Value)):
                raise TraceError(
                    f"jit cannot trace {name}, a {type(x).__name__}. Pass a plain array, as from "
                    ".to_numpy() or np.asarray."
                )
            return Argument(name, x, None)
        example = x if is_number else as_array(x, f"The argument {name}")
        if not is_number and example.dtype != x.dtype:
            raise TraceError(f"jit cannot trace {name}, of dtype {x.dtype}. Use .astype(float).")
        stand_in = Traced.result(example if is_number or isinstance(x, np.ndarray) else x)
        stand_in.memory["argument"] = True
        if isinstance(x, int | np.integer):
            self.trace.integers.add(stand_in)
        return Argument(name, x, stand_in)

    def _outputs(self) -> dict[Any, Any]:
        """What the call leaves behind: in earlier Values, in the Values and arrays it returns."""
        trace = self.trace
        cells = [cell for cell in trace.written if trace.is_earlier(cell[0])]
        outputs: dict[Any, Any] = {}
        for position, result in enumerate(self.results):
            if type(result) is np.ndarray and result.dtype == object:
                result = self.results[position] = as_operand(result, "jit")
            if isinstance(result, Value):
                if not trace.is_earlier(result):
                    cells.append((result, "_data"))
                    if trace.written.get((result, "_grad")) is not None:
                        cells.append((result, "_grad"))
            elif type(result) is Traced:
                result.example(current_mode())
                outputs[position] = result
            elif not isinstance(result, (*ATOMS, np.ndarray)) or (
                isinstance(result, str) and trace.formatted
            ):
                raise TraceError(
                    f"jit cannot rebuild the {type(result).__name__} that {self.name} returns. "
                    "Return Values, arrays and numbers, or lists, tuples and dicts of them."
                )
        for argument in self.arguments:
            value = argument.given
            if (
                isinstance(value, Value)
                and not is_leaf(value)
                and (value, "_grad") in trace.written
            ):
                raise TraceError(
                    f"jit cannot run backward() through the graph behind its argument "
                    f"{argument.name}. Compute it inside the function, or detach() it."
                )
        return outputs | {cell: trace.read(*cell) for cell in cells}

    def _make_program(self) -> None:
        trace = self.trace
        inputs: dict[Any, Any] = {
            x.stand_in: x.stand_in for x in self.arguments if x.stand_in is not None
        }
        inputs.update(trace.inputs)
        flat = Flattener(inputs.values(), [*self.outputs.values(), *trace.checks], trace.start)
        # A port's key is an argument's stand-in, a cell, or the position of a result.
        self.keys = list(dict.fromkeys([*inputs, *self.outputs]))
        names = self._port_names()
        ports = [
            Port(
                names(key),
                flat(inputs[key]) if key in inputs else None,
                flat(self.outputs[key], key[0].dtype if isinstance(key, tuple) else None)
                if key in self.outputs
                else None,
                isinstance(key, tuple) and trace.is_earlier(key[0]),
            )
            for key in self.keys
        ]
        self.program = Program(ports, needed(flat.instructions, [port.written for port in ports]))

    def _port_names(self) -> Callable[[Any], str]:
        known = dict(self.captured.values)
        known.update(
            (x.given if x.stand_in is None else x.stand_in, x.name)
            for x in self.arguments
            if x.stand_in is not None or isinstance(x.given, Value)
        )

        def name(key: Any) -> str:
            owner, slot = key if isinstance(key, tuple) else (key, "_data")
            base = getattr(owner, "_label", None) or known.get(owner, "result")
            return f"{base}{'_grad' * (slot == '_grad')}"

        return name

    def fingerprint(self) -> Any:
        """Equal for two calls that computed the same thing."""
        constants = [x.value.tobytes() for x in self.program.instructions if x.value is not None]
        steps = [(x.op, repr(x.params), x.shape) for x in self.program.instructions]
        plain = [
            np.asarray(x).tobytes() if x is not None else x
            for x in self.results
            if not isinstance(x, Node)
        ]
        return constants, steps, plain


def _leaf_names(function: Callable[..., Any], args: Any, keywords: dict[str, Any]) -> list[str]:
    code = getattr(function, "__code__", None)
    declared = code.co_varnames[inspect.ismethod(function) : code.co_argcount] if code else ()
    positional = {declared[i] if i < len(declared) else f"arg{i}": x for i, x in enumerate(args)}
    names: list[str] = []
    for name, argument in [*positional.items(), *keywords.items()]:
        leaves, structure = tree.flatten(argument)
        names += [f"{name}[{i}]" for i in range(len(leaves))] if structure else [name]
    return names
