"""Generates the Python function that checks a call's guards, and moves its data in and out.

It is straight-line code, specific to one trace, because a small step takes under a microsecond
and a loop over guards would take several.
"""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from tinygrad_bp import tree
from tinygrad_bp.compiler import state
from tinygrad_bp.compiler.call import Argument, TracedCall
from tinygrad_bp.compiler.executable import Executable
from tinygrad_bp.compiler.guards import ABSENT, Code, identical
from tinygrad_bp.engine import Traced, Value, current_mode, make_node, write
from tinygrad_bp.engine.node import is_leaf, peek
from tinygrad_bp.errors import NeedsMasks
from tinygrad_bp.ops import identity

# Smaller arguments and results are copied, which is quicker than finding their address.
_COPY_BYTES = 2**16


def bound_ports(call: TracedCall) -> set[int]:
    """The ports that use the caller's own arrays."""
    bound = set()
    for number, port in enumerate(call.program.ports):
        like = port.like
        # Integers are always copied: another thread might change an index after it was checked.
        is_large = like.size * like.dtype.itemsize > _COPY_BYTES and like.dtype.kind == "f"
        if like.shape and (port.is_state or is_large):
            bound.add(number)
    return bound


def make_entry(call: TracedCall, executable: Executable, lock: Any) -> Callable[..., Any]:
    """`entry(args, keywords, count)`: the result of the last of `count` runs, or a `Miss`."""
    return _Writer(call, executable, lock).code.function()


class _Writer:
    def __init__(self, call: TracedCall, executable: Executable, lock: Any) -> None:
        self.call, self.executable = call, executable
        self.code = code = Code("def entry(args, keywords, count):")
        self.ports = {key: number for number, key in enumerate(call.keys)}
        self.bound = bound_ports(call)
        self.variables: dict[Any, str] = {}  # For the arguments' stand-ins and Values.
        self.cells = [
            key for key, port in zip(call.keys, call.program.ports, strict=True) if port.is_state
        ]

        mode = f"{code.name(current_mode)}()"
        now = code.name(current_mode())
        code.require(f"{mode} is {now} or {mode} == {now}", "no_grad was switched")
        leaves = iter(call.arguments)
        positional, keywords = call.structure[2]  # type: ignore[index]
        self._unpack("args", positional, leaves, typed=True)
        self._unpack("keywords", keywords, leaves, typed=True)
        code.require_all(call.captured.guards)
        code.add(f"with {code.name(lock)}:")
        code.depth += 1
        self._move_in()
        self._run()
        code.add(*(f"{code.name(effect.restore)}()" for effect in call.effects))
        code.add(f"return {self._rebuilt(call.result_structure, iter(range(len(call.results))))}")

    def _unpack(
        self, variable: str, structure: tree.Structure, leaves: Any, typed: bool = False
    ) -> None:
        if structure is None:
            return self._check_argument(variable, next(leaves))
        code, (kind, keys, children) = self.code, structure
        same_type = "" if typed else f"type({variable}) is {code.name(kind)} and "
        if not children:
            same_items = f"not {variable}"
        else:
            same_items = (
                f"tuple({variable}) == {code.name(keys)}"
                if keys
                else f"len({variable}) == {len(children)}"
            )
        code.require(same_type + same_items, "the arguments were arranged differently")
        names = [f"{variable}_{position}" for position in range(len(children))]
        if names:
            code.add(f"{', '.join(names)}, = {variable}{'.values()' * bool(keys)}")
        for name, child in zip(names, children, strict=True):
            self._unpack(name, child, leaves)
        return None

    def _check_argument(self, variable: str, argument: Argument) -> None:
        code, (name, given, stand_in) = self.code, argument
        tests = [f"type({variable}) is {code.name(type(given))}"]
        cause = f"the shape or type of {name} changed"
        if isinstance(given, np.ndarray | Value):
            tests.append(f"{variable}.shape == {given.shape}")
            tests.append(f"({identical(code, f'{variable}.dtype', given.dtype)})")
        if isinstance(given, Value):
            tests += self._value_tests(variable, given)
            cause = f"{name} became another kind of Value"
        elif stand_in is None or stand_in in self.call.trace.fixed:
            tests, cause = [identical(code, variable, given)], f"the argument {name} changed"
        elif type(given) is int:
            tests.append(f"{-(2**63)} < {variable} < {2**63}")
        code.require(" and ".join(tests), cause)
        if stand_in is not None:
            self.variables[stand_in] = variable

    def _value_tests(self, variable: str, value: Value) -> list[str]:
        """Any Value will do as an argument, if it is the same as others just where this one was."""
        code, captured = self.code, self.call.captured.values
        if value in self.variables or value in captured:
            return [f"{variable} is {self._owner(value)}"]
        others = [
            f"{variable} is not {name}"
            for x, name in self.variables.items()
            if isinstance(x, Value)
        ]
        self.variables[value] = variable
        return [
            *others,
            f"{variable} not in {code.name(captured)}",
            f"{code.name(is_leaf)}({variable}) is {is_leaf(value)}",
        ]

    def _owner(self, value: Value) -> str:
        return self.variables.get(value) or self.code.name(value)

    def _scalar(self, port: int) -> str:
        array = self.executable.arrays[port].reshape(1)
        return f"{self.code.name(array if array.dtype == np.float16 else memoryview(array))}[0]"

    def _move_in(self) -> None:
        code, executable = self.code, self.executable
        for value, slot in self.cells:
            port, owner = self.ports[value, slot], self._owner(value)
            if port not in self.bound:
                slow = f"{code.name(state.scalar_in)}({owner}, {slot!r})"
                code.add(
                    f"{self._scalar(port)} = x if type(x := {owner}.{slot}) is float else {slow}"
                )
                continue
            held, attach = f"held[{port}]", code.name(partial(state.attach, executable, port))
            previous = None if value in self.variables else held
            code.add(
                f"if {owner}.{slot} is not {held}: {held} = {attach}({owner}, {slot!r}, {previous})"
            )
        code.scope["held"] = [ABSENT] * len(self.ports)

        bind = code.name(executable.bind)
        for key, port in self.ports.items():
            like = executable.program.ports[port].like
            if type(key) is Traced and port in self.bound:
                code.add(f"{bind}({port}, {code.name(state.contiguous)}({self.variables[key]}))")
            elif type(key) is Traced:
                is_number = type(key._data) in (float, int)
                target = (
                    self._scalar(port)
                    if is_number
                    else f"{code.name(executable.arrays[port])}[...]"
                )
                code.add(f"{target} = {self.variables[key]}")
            elif port in self.bound and not executable.program.ports[port].is_state:
                fresh = code.name(partial(np.empty, like.shape, like.dtype))
                code.add(f"{bind}({port}, new{port} := {fresh}())")

    def _run(self) -> None:
        code, executable = self.code, self.executable
        fail = code.name(partial(_fail, executable))
        run = f"if left := {code.name(executable.run)}(count): {fail}(left)"
        stores = []
        for value, slot in self.cells:
            port, owner = self.ports[value, slot], self._owner(value)
            if port not in self.bound and executable.program.ports[port].written:
                number = self._read(port, np.float32 if value.dtype == np.float32 else float)
                direct = slot == "_grad" or is_leaf(value)
                stores.append(
                    f"    {owner}.{slot} = {number}"
                    if direct
                    else f"    {code.name(write)}({owner}, '_data', {number})"
                )
        # Scalars follow the arrays even if Ctrl-C arrives, or a later repeat fails.
        code.add(*(["try:", f"    {run}", "finally:", *stores] if stores else [run]))

    def _read(self, port: int, kind: type) -> str:
        """An expression for a copy of what a port holds, as an array or a scalar of this type."""
        if port in self.bound:
            return f"new{port}"
        if kind is np.ndarray:
            return f"{self.code.name(self.executable.arrays[port])}.copy()"
        return (
            self._scalar(port) if kind is float else f"{self.code.name(kind)}({self._scalar(port)})"
        )

    def _rebuilt(self, structure: tree.Structure, positions: Any) -> str:
        if structure is None:
            return self._result(next(positions))
        kind, _, children = structure
        if kind in (tuple, list):
            items = "".join(f"{self._rebuilt(child, positions)}, " for child in children)
            return f"({items})" if kind is tuple else f"[{items}]"
        items = ", ".join(self._rebuilt(child, positions) for child in children)
        shallow = (kind, structure[1], (None,) * len(children))
        return f"{self.code.name(partial(tree.unflatten, shallow))}([{items}])"

    def _result(self, position: int) -> str:
        code, result = self.code, self.call.results[position]
        if type(result) is Traced:
            return self._read(self.ports[position], type(result._data))
        if not isinstance(result, Value):
            return (
                f"{code.name(result.copy())}.copy()"
                if isinstance(result, np.ndarray)
                else code.name(result)
            )
        if not self.call.trace.is_earlier(result) and result not in self.variables:
            self.variables[result] = variable = f"result{position}"
            kind = type(peek(result))
            op = (
                identity.compiled
                if not is_leaf(result)
                else result._op
                if result._op is identity.unrecorded
                else None
            )
            data = self._read(self.ports[result, "_data"], kind)
            code.add(
                f"{variable} = {code.name(make_node)}({code.name(Value)}, {data}, {code.name(op)})"
            )
            if (result, "_grad") in self.ports:
                code.add(f"{variable}._grad = {self._read(self.ports[result, '_grad'], kind)}")
            if result.label is not None:
                code.add(f"{variable}._label = {code.name(result.label)}")
        return self._owner(result)


def _fail(executable: Executable, left: int) -> None:
    """Native code only says that it stopped. The NumPy source raises the reason, if any."""
    while left:
        if Executable.run(executable, 1):
            raise NeedsMasks(left)
        left = executable.run(left - 1) if left > 1 else 0
