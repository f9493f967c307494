"""Conditions on the Python state that a traced function read, as code that tests them."""

import dataclasses
import operator
import pickle
import random
import types
from collections.abc import Callable
from enum import Enum
from fractions import Fraction
from keyword import iskeyword
from typing import Any, NamedTuple

import numpy as np

from tinygrad_bp.engine.node import same_bits

ABSENT = object()
EMPTY_CELL = types.CellType()
ATOMS = (int, float, complex, str, bytes, bool, type(None), np.generic)


class Miss(NamedTuple):
    """What generated code returns when a trace does not apply."""

    cause: str


class Code:
    """The lines of a generated function. Users' objects and text enter only by reference."""

    def __init__(self, header: str) -> None:
        self.lines = [header]
        self.scope: dict[str, Any] = {}
        self.depth = 1
        self._names: dict[int, str] = {}

    def name(self, thing: Any) -> str:
        """An expression for this object."""
        if id(thing) not in self._names:
            self._names[id(thing)] = name = f"k{len(self._names)}"
            self.scope[name] = thing
        return self._names[id(thing)]

    def add(self, *lines: str) -> None:
        """Append lines at the present depth."""
        self.lines += ["    " * self.depth + line for line in lines]

    def require(self, condition: str, cause: str) -> None:
        """Return a `Miss` unless the condition holds."""
        self.add(f"if not ({condition}): return {self.name(Miss(cause))}")

    def require_all(self, guards: list["Guard"]) -> None:
        """The same for each guard. Whatever has vanished is a miss too."""
        self.add("try:", "    pass")
        self.depth += 1
        for guard in guards:
            self.require(guard.condition(self), f"{guard.path} changed")
        self.depth -= 1
        gone = self.name(Miss("something that it reads was deleted"))
        self.add(f"except (LookupError, AttributeError, ValueError): return {gone}")

    def function(self) -> Callable[..., Any]:
        """Compile the lines."""
        made: dict[str, Any] = {}
        exec(compile("\n".join(self.lines), "<jit entry>", "exec"), self.scope, made)
        return made.popitem()[1]  # type: ignore[no-any-return]


def _parts(x: Any) -> Any:
    """What an immutable container is made of, or None for anything else."""
    if type(x) is tuple:
        return x
    if type(x) in (slice, range):
        return x.start, x.stop, x.step
    if getattr(getattr(type(x), "__dataclass_params__", None), "frozen", False):
        return [getattr(x, field.name, ABSENT) for field in dataclasses.fields(x)]
    return None


def is_constant(x: Any) -> bool:
    """Whether nothing about it can change, so that an equal object may take its place."""
    parts = _parts(x)
    if parts is None:
        return isinstance(x, (*ATOMS, np.dtype, Fraction, Enum))
    return all(map(is_constant, parts))


def _same_constant(x: Any, y: Any) -> bool:
    """Whether `x` cannot be told from the constant `y`, as 1 and 1.0 or 0.0 and -0.0 can."""
    if type(x) is not type(y):
        return False
    parts = _parts(y)
    if parts is None:
        return repr(x) == repr(y)
    return len(_parts(x)) == len(parts) and all(map(_same_constant, _parts(x), parts))


def _same_method(x: Any, y: types.MethodType) -> bool:
    return type(x) is types.MethodType and x == y


def identical(code: Code, expression: str, expected: Any) -> str:
    """The condition that an expression still gives `expected`, or its like."""
    name = code.name(expected)
    is_method = type(expected) is types.MethodType  # Each `model.forward` is a new object.
    if not (is_method or is_constant(expected)):
        return f"{expression} is {name}"
    alike = code.name(_same_method if is_method else _same_constant)
    return f"{expression} is {name} or {alike}({expression}, {name})"


class Guard:
    """One fact about an object. `path` says how the function reaches it."""

    def __init__(self, path: str, holder: Any, key: Any = None, expected: Any = None) -> None:
        self.path, self.holder, self.key, self.expected = path, holder, key, expected

    def condition(self, code: Code) -> str:
        """An expression that is true while the fact holds."""
        raise NotImplementedError

    def restore(self) -> None:
        """Make it hold again."""

    def assignments(self) -> list["Guard"]:
        """Guards on what has been assigned since, if that is all that broke this one."""
        return []


class Attribute(Guard):
    """`holder.key is expected`."""

    def condition(self, code: Code) -> str:
        holder, key = code.name(self.holder), self.key
        if key.isascii() and key.isidentifier() and not iskeyword(key):
            return identical(code, f"{holder}.{key}", self.expected)
        return identical(code, f"getattr({holder}, {code.name(key)})", self.expected)

    def restore(self) -> None:
        setattr(self.holder, self.key, self.expected)

    def assignments(self) -> list[Guard]:
        return [Attribute(self.path, self.holder, self.key, getattr(self.holder, self.key, ABSENT))]


class Entry(Guard):
    """`holder[key] is expected`, or that there is no such key."""

    @property
    def mapping(self) -> Any:
        """Where the key is looked up."""
        return self.holder

    def condition(self, code: Code) -> str:
        mapping, key = code.name(self.mapping), code.name(self.key)
        if self.expected is ABSENT:
            return f"{key} not in {mapping}"
        return identical(code, f"{mapping}[{key}]", self.expected)

    def restore(self) -> None:
        if self.expected is ABSENT:
            self.holder.pop(self.key, None)
        else:
            self.holder[self.key] = self.expected

    def assignments(self) -> list[Guard]:
        return [type(self)(self.path, self.holder, self.key, self.mapping.get(self.key, ABSENT))]


class Member(Entry):
    """An entry in the namespace of a module, class or function."""

    @property
    def mapping(self) -> Any:
        return vars(self.holder)

    def restore(self) -> None:
        if self.expected is not ABSENT:
            setattr(self.holder, self.key, self.expected)
        elif self.key in self.mapping:
            delattr(self.holder, self.key)


class Empty(Guard):
    """A closure cell has not been assigned to."""

    def condition(self, code: Code) -> str:
        return f"{code.name(self.holder)} == {code.name(EMPTY_CELL)}"

    def restore(self) -> None:
        del self.holder.cell_contents


class Draws(Guard):
    """Nothing has been drawn from a random generator."""

    def condition(self, code: Code) -> str:
        state = f"{code.name(pickle.dumps)}({code.name(state_of)}({code.name(self.holder)}))"
        return f"{state} == {code.name(pickle.dumps(self.expected))}"

    def restore(self) -> None:
        if isinstance(self.holder, np.random.Generator):
            self.holder.bit_generator.state = self.expected
        elif isinstance(self.holder, random.Random):
            self.holder.setstate(self.expected)
        else:
            self.holder.set_state(self.expected)


def state_of(generator: Any) -> Any:
    """What `Draws` compares."""
    if isinstance(generator, np.random.Generator):
        return generator.bit_generator.state
    return generator.getstate() if isinstance(generator, random.Random) else generator.get_state()


class Reading(Guard):
    """`holder() is expected`."""

    def condition(self, code: Code) -> str:
        return identical(code, f"{code.name(self.holder)}()", self.expected)


class Keys(Guard):
    """An object has gained no attribute. `holder` is its `__dict__`, and `key` its path."""

    def condition(self, code: Code) -> str:
        return f"len({code.name(self.holder)}) == {len(self.expected)}"

    def restore(self) -> None:
        for key in set(self.holder) - set(self.expected):
            del self.holder[key]

    def assignments(self) -> list[Guard]:
        added = [(key, x) for key, x in self.holder.items() if key not in self.expected]
        return [Entry(f"{self.key}.{key}", self.holder, key, x) for key, x in added]


class Items(Guard):
    """A collection holds the same things in the same order. A mapping's are keys, then values."""

    def condition(self, code: Code) -> str:
        holder, count = code.name(self.holder), len(self.expected)
        if type(self.holder) is list and count <= 8:
            tests = [
                f"({identical(code, f'{holder}[{i}]', x)})" for i, x in enumerate(self.expected)
            ]
            return " and ".join([f"len({holder}) == {count}", *tests])
        return f"{code.name(_same_items)}({holder}, {code.name(self.expected)})"

    def restore(self) -> None:
        holder, items = self.holder, self.expected
        if not hasattr(holder, "clear"):
            return
        holder.clear()
        if hasattr(holder, "keys"):
            for key, item in zip(items, items[len(items) // 2 :], strict=False):
                holder[key] = item
        else:
            (holder.update if isinstance(holder, set) else holder.extend)(items)


def items_of(holder: Any) -> list[Any]:
    """What `Items` compares."""
    if hasattr(holder, "keys"):
        return [*holder.keys(), *holder.values()]
    return list(holder.flat if isinstance(holder, np.ndarray) else holder)


def _same_items(holder: Any, expected: list[Any]) -> bool:
    items = items_of(holder)
    return len(items) == len(expected) and (
        all(map(operator.is_, items, expected))
        or all(
            x is y or (isinstance(y, ATOMS) and _same_constant(x, y))
            for x, y in zip(items, expected, strict=True)
        )
    )


class Numbers(Guard):
    """An array, or something that converts to one, holds the same numbers, bit for bit."""

    def condition(self, code: Code) -> str:
        holder, expected = code.name(self.holder), self.expected
        if type(self.holder) is np.ndarray and expected.nbytes <= 2**15:
            same_bytes = f"{holder}.tobytes() == {code.name(expected.tobytes())}"
            return f"{same_bytes} and {holder}.shape == {expected.shape}"
        return f"{code.name(_same_numbers)}({holder}, {code.name(expected)})"

    def restore(self) -> None:
        if isinstance(self.holder, np.ndarray):
            self.holder[...] = self.expected


def _same_numbers(holder: Any, expected: Any) -> bool:
    array = np.asarray(holder)
    if array.shape != expected.shape or array.dtype != expected.dtype:
        return False
    if array.dtype == object:
        return _same_items(array, items_of(expected))
    return same_bits(array, expected)
