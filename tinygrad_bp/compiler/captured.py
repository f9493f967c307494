"""Finds the Python state that a function can read, before it runs.

The search starts at the function, and follows its globals, closure cells and defaults, the
contents of containers, and every attribute whose name appears in any code found so far. It may
find more than is read, which costs a guard, but not less.
"""

import dis
import inspect
import io
import linecache
import pickle
import random
import re
import sys
import types
from collections import defaultdict, deque
from collections.abc import Collection, Iterator, Mapping
from contextlib import suppress
from contextvars import ContextVar
from functools import lru_cache, partial
from typing import Any, NamedTuple

import numpy as np

from tinygrad_bp.compiler import guards
from tinygrad_bp.compiler.guards import ABSENT, ATOMS, Code, Guard
from tinygrad_bp.engine import Node, Value
from tinygrad_bp.errors import TraceError

MOST_OBJECTS = 1_000_000
# Code that is taken to depend on its arguments alone.
_TRUSTED = sys.stdlib_module_names | {
    "numpy",
    "scipy",
    "pandas",
    "matplotlib",
    "tqdm",
    "pytest",
    "_pytest",
}
_REFLECTION = {
    "getattr",
    "hasattr",
    "vars",
    "__dict__",
    "asdict",
    "astuple",
    "globals",
    "eval",
    "deepcopy",
}
# Names that suggest a clock or fresh entropy, whose use only a second trace can show.
_VOLATILE = {
    *("time", "time_ns", "perf_counter", "monotonic", "now", "today", "urandom", "uuid4"),
    *("secrets", "default_rng", "Generator", "RandomState", "Random", "SystemRandom"),
}
_NEVER_CALLED = {"__init__", "__new__", "__repr__", "__dict__", "__weakref__", "__doc__"}
_GENERATORS = (np.random.Generator, np.random.RandomState, random.Random)
_DESCRIPTOR_PARTS = (
    "__func__",
    "__self__",
    "fget",
    "fset",
    "func",
    "args",
    "keywords",
    "__wrapped__",
)


class _Names(NamedTuple):
    globals: list[str]
    attributes: list[str]
    strings: list[str]
    modules: list[str]
    lines: dict[str, int]  # Where each name is assigned to, or else first used.


@lru_cache(maxsize=4096)
def _names_in(code: types.CodeType) -> _Names:
    found: Any = _Names([], [], [], [], {})
    for step in dis.get_instructions(code):
        if step.opname == "IMPORT_NAME":
            found.modules.append(step.argval)
        elif step.opcode in dis.hasname:
            is_global = step.opname.endswith(("GLOBAL", "NAME"))
            (found.globals if is_global else found.attributes).append(step.argval)
        line = step.positions and step.positions.lineno
        is_news = isinstance(step.argval, str) and step.argval not in found.lines
        if line and (is_news or step.opname in ("STORE_ATTR", "STORE_GLOBAL", "STORE_DEREF")):
            found.lines[step.argval] = line
    for item in code.co_consts:
        if isinstance(item, types.CodeType):
            inner = _names_in(item)
            found.lines.update(inner.lines)
            for mine, theirs in zip(found[:-1], inner[:-1], strict=True):
                mine.extend(theirs)
        elif isinstance(item, str | tuple):
            found.strings.extend(
                x for x in (item if isinstance(item, tuple) else [item]) if isinstance(x, str)
            )
    return found  # type: ignore[no-any-return]


def _package(x: Any) -> str:
    if isinstance(x, types.FunctionType):
        name = x.__globals__.get("__name__")  # functools.wraps overwrites __module__.
    else:
        name = x.__name__ if isinstance(x, types.ModuleType) else getattr(x, "__module__", None)
    return name.split(".")[0] if isinstance(name, str) else ""


def _is_trusted(x: Any) -> bool:
    package = _package(x)
    if package not in sys.stdlib_module_names:
        return package in _TRUSTED
    # A user's module may share its name with one in the standard library.
    file = getattr(sys.modules.get(package), "__file__", None)
    return package != "__main__" and (not file or file.startswith(sys.base_prefix))


def _is_users(x: Any) -> bool:
    return not _is_trusted(x) and _package(x) != "tinygrad_bp"


class Captured:
    """The guards for everything that can be reached from some roots."""

    def __init__(self, roots: dict[str, Any]) -> None:
        self.guards: list[Guard] = []
        self.values: dict[Any, str] = {}  # How each Value is reached.
        self._generators: list[tuple[str, Any, Any]] = []
        self._functions: list[types.FunctionType] = []
        self._names: set[str] = set()
        self._reflective = False
        self._waiting: dict[str, list[Guard]] = defaultdict(list)
        self._seen: dict[Any, Any] = {}
        self._queue = deque(roots.items())
        while self._queue:
            path, x = self._queue.popleft()
            if not isinstance(x, ATOMS) and id(x) not in self._seen:
                self._seen[id(x)] = x
                self._visit(path, x)
            if len(self._seen) > MOST_OBJECTS:
                raise TraceError(
                    f"jit would have to watch over {MOST_OBJECTS:,} objects, such as {path}. "
                    "Pass large data as an array argument."
                )

    @property
    def volatile(self) -> str:
        """Where the code may read a clock or make an unseeded generator, if anywhere."""
        mentions = [_names_in(function.__code__) for function in self._functions]
        found = _VOLATILE.intersection(
            x for names in mentions for x in names.globals + names.attributes
        )
        return self._place(".".join(sorted(found))) if found else ""

    def undo_changes(self) -> TraceError | None:
        """Put back whatever the traced call changed, and return the error that refuses it."""
        error = None
        for path, generator, before in self._generators:
            if pickle.dumps(_state_of(generator)) != pickle.dumps(before):
                _set_state(generator, before)
                error = TraceError(
                    f"jit cannot repeat the random draws from {path}, {self._place(path)}\n"
                    "Draw the numbers outside and pass them as an argument, or use nn.Dropout."
                )
        code = Code("def unchanged():")
        code.require_all(self.guards)
        if miss := code.function()():
            for guard in self.guards:
                guard.restore()
            path = miss.cause.removesuffix(" changed")
            error = TraceError(
                f"jit cannot repeat a change to Python state ({miss.cause}), {self._place(path)}\n"
                "Change it outside the function, or keep it in a Value's .data."
            )
        return error

    def _place(self, path: str) -> str:
        """The user's line that mentions the last name in a path."""
        for name in reversed(re.findall(r"\w+", path)):
            for function in self._functions:
                file = function.__code__.co_filename
                if line := _names_in(function.__code__).lines.get(name):
                    return (
                        f"at {file.rsplit('/')[-1]}:{line}: {linecache.getline(file, line).strip()}"
                    )
        return "in the function or in one that it calls"

    def _guard(self, guard: Guard) -> None:
        if type(guard) is not Guard:  # A bare Guard only leads on to more objects.
            self.guards.append(guard)
        if guard.expected is not ABSENT:
            self._queue.append((guard.path, guard.expected))

    def _when_named(self, name: str, guard: Guard, always: bool = False) -> None:
        if always or name in self._names or (self._reflective and not name.startswith("__")):
            self._guard(guard)
        else:
            self._waiting[name].append(guard)

    def _learn(self, names: Any) -> None:
        for name in list(names):
            self._names.add(name)
            for guard in self._waiting.pop(name, ()):
                self._guard(guard)

    def _visit(self, path: str, x: Any) -> None:
        if isinstance(x, Node):
            self.values[x] = path
        elif isinstance(x, types.FunctionType):
            self._visit_function(path, x)
        elif isinstance(x, types.ModuleType):
            self._visit_module(path, x)
        elif isinstance(x, type):
            self._visit_class(path, x)
        elif isinstance(x, _GENERATORS):
            if not isinstance(x, random.SystemRandom):
                self._generators.append((path, x, _state_of(x)))
        elif isinstance(x, ContextVar):
            self.guards.append(guards.Reading(path, partial(x.get, None), expected=x.get(None)))
        elif isinstance(x, Iterator) and not isinstance(x, io.IOBase):
            raise TraceError(
                f"jit cannot repeat reads from the iterator {path}, {self._place(path)}\n"
                "Advance it outside the function, and pass the item as an argument."
            )
        elif hasattr(type(x), "__jit_reads__"):
            self._queue.append((path, x.__jit_reads__()))
        else:
            self._visit_contents(path, x)
            self._visit_attributes(path, x)

    def _visit_function(self, path: str, function: types.FunctionType) -> None:
        users = _is_users(function)
        cells = zip(function.__code__.co_freevars, function.__closure__ or (), strict=True)
        for name, cell in cells:
            with suppress(ValueError):  # The cell may be empty.
                guard = guards.Attribute(name, cell, "cell_contents", cell.cell_contents)
                self._guard(guard) if users else self._queue.append((name, guard.expected))
        if _is_trusted(function):
            return
        names = _names_in(function.__code__)
        self._learn(names.attributes)
        if not users:
            return
        self._functions.append(function)
        self._learn(names.strings)
        self._queue += [
            (path, function.__defaults__),
            (path, tuple((function.__kwdefaults__ or {}).values())),
        ]
        self._queue += [(name, sys.modules.get(name)) for name in names.modules]
        for name, item in vars(function).items():
            self._when_named(name, guards.Attribute(f"{path}.{name}", function, name, item))
        scope, wanted = function.__globals__, names.globals
        if _REFLECTION.intersection(names.globals + names.attributes):
            self._reflective = True
            self._learn(name for name in self._waiting if not name.startswith("__"))
            wanted = [*wanted, *(name for name in names.strings if name in scope)]
        for name in wanted:
            if (id(scope), name) not in self._seen:
                self._seen[id(scope), name] = None
                self._guard(guards.Entry(name, scope, name, scope.get(name, ABSENT)))

    def _visit_module(self, path: str, module: types.ModuleType) -> None:
        if _is_users(module):
            for name, item in list(vars(module).items()):
                self._when_named(name, guards.Entry(f"{path}.{name}", vars(module), name, item))
        elif module is random or module is np.random:
            self._queue.append((path, module.random))
        elif _package(module) in ("numpy", "scipy"):
            self._when_named("random", Guard(f"{path}.random", None, expected=np.random))
            self._when_named("rvs", Guard(f"{path}.rvs", None, expected=np.random))

    def _visit_class(self, path: str, kind: type) -> None:
        self._queue += [(path, base) for base in kind.__bases__]
        if _is_trusted(kind):
            return
        make = guards.Entry if _is_users(kind) else Guard
        for name, item in vars(kind).items():
            special = name.startswith("__") and name not in _NEVER_CALLED and callable(item)
            self._when_named(name, make(f"{kind.__name__}.{name}", vars(kind), name, item), special)

    def _visit_contents(self, path: str, x: Any) -> None:
        if (
            hasattr(type(x), "__array__")
            and not _is_users(type(x))
            and getattr(x, "dtype", None) != "O"
        ):
            self.guards.append(guards.Numbers(path, x, expected=np.array(x)))
            if hasattr(x, "axes"):  # A pandas object has labels too.
                self.guards.append(guards.Reading(path, partial(_has_axes, x, x.axes), None, True))
        elif isinstance(x, list | tuple | dict | set | np.ndarray) or (
            isinstance(x, Collection)
            and _is_trusted(type(x))
            and not isinstance(x, range)
            and _package(type(x)) != "scipy"
        ):
            items = guards.items_of(x)
            if not isinstance(x, tuple | frozenset):
                self.guards.append(guards.Items(path, x, expected=items))
            pairs = x.items() if isinstance(x, Mapping) else enumerate(items)
            self._queue += [
                (f"{path}[{key!r:.30}]", item) for key, item in pairs if not isinstance(item, ATOMS)
            ]

    def _visit_attributes(self, path: str, x: Any) -> None:
        kind = type(x)
        self._queue.append((path, kind))
        if _is_trusted(kind):  # Bound methods, properties, partials and caches.
            self._queue += [
                (path, getattr(x, part, None))
                for part in _DESCRIPTOR_PARTS
                if inspect.getattr_static(x, part, None) is not None
            ]
        attributes = dict(getattr(x, "__dict__", None) or {})
        if type(getattr(x, "__dict__", None)) is dict and _package(kind) != "pandas":
            self.guards.append(
                guards.Keys(f"the attributes of {path}", vars(x), expected=attributes)
            )
        for base in kind.__mro__ if not _is_trusted(kind) else ():
            for name, slot in vars(base).items():
                if isinstance(slot, types.MemberDescriptorType) and hasattr(x, name):
                    attributes = {**attributes, name: getattr(x, name)}
        for name, item in attributes.items():
            # SciPy's code and Module.parameters() read attributes without naming them.
            always = _package(kind) == "scipy" or (
                hasattr(kind, "parameters") and _holds_parameters(item)
            )
            # A descriptor of the same name may hide the entry.
            hidden = name in getattr(x, "__dict__", ()) and hasattr(kind, name)
            make, holder = (guards.Entry, vars(x)) if hidden else (guards.Attribute, x)
            self._when_named(name, make(f"{path}.{name}", holder, name, item), always)


def _holds_parameters(x: Any) -> bool:
    if isinstance(x, list | tuple | dict):
        return any(map(_holds_parameters, x.values() if isinstance(x, dict) else x))
    return isinstance(x, Value) or hasattr(type(x), "parameters")


def _has_axes(table: Any, axes: list[Any]) -> bool:
    return all(now.equals(before) for now, before in zip(table.axes, axes, strict=True))


def _state_of(generator: Any) -> Any:
    if isinstance(generator, np.random.Generator):
        return generator.bit_generator.state
    return generator.getstate() if isinstance(generator, random.Random) else generator.get_state()


def _set_state(generator: Any, state: Any) -> None:
    if isinstance(generator, np.random.Generator):
        generator.bit_generator.state = state
    else:
        (generator.setstate if isinstance(generator, random.Random) else generator.set_state)(state)
