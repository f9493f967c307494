"""Runs a function once on stand-ins, and describes that call as a program with ports."""

import inspect
import operator
from collections.abc import Callable
from dataclasses import is_dataclass
from typing import Any, NamedTuple

import numpy as np

from tinygrad_bp import tree
from tinygrad_bp.compiler.captured import Captured
from tinygrad_bp.compiler.changes import Changes
from tinygrad_bp.compiler.flatten import Flattener
from tinygrad_bp.compiler.guards import ATOMS, is_constant
from tinygrad_bp.compiler.trace import Trace
from tinygrad_bp.engine import Node, Traced, Value, as_operand, current_mode, switched
from tinygrad_bp.engine.intake import as_array
from tinygrad_bp.engine.node import Shared, is_leaf
from tinygrad_bp.errors import Error, TraceError
from tinygrad_bp.program import Port, Program, needed


class Argument(NamedTuple):
    """One leaf of the arguments. Numbers and arrays have a stand-in, and are run-time inputs."""

    name: str
    given: Any
    stand_in: Traced | None


class TracedCall:
    """Everything that later calls need in order to do what this one did."""

    def __init__(
        self, function: Callable[..., Any], args: Any, keywords: dict[str, Any], first: bool = True
    ) -> None:
        """`first` is False for the trial of a second call, which must assign nothing new."""
        self.name = getattr(function, "__name__", type(function).__name__)
        changes = self._observe(function, args, keywords)
        if self.captured.is_outdated:
            changes = self._observe(function, args, keywords)
        self.effects = changes.assignments  # Each call must `restore` these.
        has_text = self.trace.formatted and any(isinstance(x.expected, str) for x in self.effects)
        if changes.obstacles or has_text or (self.effects and not first):
            raise changes.refusal()
        if self.effects:
            # model.eval() leaves nothing for a second call to change. A counter does.
            try:
                for effect in self.effects:
                    effect.restore()
                TracedCall(function, args, keywords, first=False)
            finally:
                changes.undo()
        if first:
            self._refuse_aliases()
            self._make_program()

    def _observe(
        self, function: Callable[..., Any], args: Any, keywords: dict[str, Any]
    ) -> Changes:
        """Trace the call, and leave Python's state as it was."""
        self.trace = Trace()
        leaves, self.structure = tree.flatten((args, keywords))
        names = _leaf_names(function, args, keywords)
        self.arguments = [self._argument(*pair) for pair in zip(names, leaves, strict=True)]
        objects = [
            (x.name, x.given)
            for x in self.arguments
            if x.stand_in is None and type(x.given) is not Value
        ]
        kinds = [(type(x).__name__, type(x)) for x in _special_containers((args, keywords))]
        self.captured = Captured([(self.name, function), *objects, *kinds])
        try:
            self._run(function, args, keywords)
        finally:
            changes = Changes(self.captured)
        return changes

    def _run(self, function: Callable[..., Any], args: Any, keywords: dict[str, Any]) -> None:
        trace = self.trace
        given = [x.given if x.stand_in is None else x.stand_in for x in self.arguments]
        rebuilt = tree.unflatten(self.structure, given)
        for old, new in zip(*map(_special_containers, ((args, keywords), rebuilt)), strict=True):
            if _extras(old) != _extras(new):
                raise TraceError(
                    f"jit cannot rebuild the {type(old).__name__} given to {self.name}, which "
                    "holds more than its items. Pass a plain list, tuple or dict."
                )
        try:
            with switched(trace=trace), np.errstate(all="ignore"):
                self.results, self.result_structure = tree.flatten(
                    function(*rebuilt[0], **rebuilt[1])
                )
                trace.finish()
                self.outputs = self._outputs()
        except Exception as error:
            if trace.refusals and not isinstance(error, Error):
                raise trace.refusals[0] from error
            raise
        after, structure = tree.flatten(rebuilt)
        if structure != self.structure or not all(map(operator.is_, after, given)):
            raise TraceError(
                f"jit cannot repeat {self.name}'s change to a list or dict argument. "
                "Return a new one."
            )

    def _refuse_aliases(self) -> None:
        """A captured array is a constant, so it must not be the memory of a Value that changes."""
        held = [getattr(*cell) for cell in self.trace.written if self.trace.is_earlier(cell[0])]
        lent = [x.array for x in held if isinstance(x, Shared)]
        for guard in self.captured.guards:
            if type(guard.holder) is np.ndarray and any(
                np.may_share_memory(guard.holder, x) for x in lent
            ):
                raise TraceError(
                    f"jit cannot follow {guard.path}, the .data or .grad of a Value that the "
                    f"function changes, {self.captured.place(guard.path)}\n"
                    "Read the attribute itself inside the function, or keep a .copy()."
                )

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
            elif not (isinstance(result, np.ndarray) or is_constant(result)) or (
                trace.formatted and (isinstance(result, str) or is_dataclass(result))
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
            x.tobytes() if isinstance(x, np.ndarray) else repr(x)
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


def _special_containers(arguments: Any) -> list[Any]:
    """Those of a subclass of list, tuple or dict, which may have methods and attributes."""
    found = [arguments]
    for container in found:
        items = container.values() if isinstance(container, dict) else container
        found += [x for x in items if isinstance(x, list | tuple | dict)]
    return [x for x in found if type(x) not in (list, tuple, dict)]


def _extras(container: Any) -> Any:
    return set(getattr(container, "__dict__", ())), getattr(container, "default_factory", None)
