"""Finds the Python state that a function can read, before it runs.

The search starts at the function, and follows its globals, closure cells and defaults, the
contents of containers, and every attribute whose name appears in any code found so far. It may
find more than is read, which costs a guard, but not less.
"""

import inspect
import io
import linecache
import operator
import random
import re
import sys
import types
import weakref
from collections import deque
from collections.abc import Collection, Iterable, Iterator, Mapping
from contextlib import suppress
from contextvars import ContextVar
from functools import partial
from importlib.util import resolve_name
from pathlib import Path
from typing import Any

import numpy as np

from tinygrad_bp.compiler import guards
from tinygrad_bp.compiler.guards import ABSENT, ATOMS, Guard
from tinygrad_bp.compiler.mentions import CONSTRUCTORS, Names, is_code, mentions_of
from tinygrad_bp.compiler.origins import is_ours, is_trusted, is_users, package_of
from tinygrad_bp.engine import Node, Value
from tinygrad_bp.errors import TraceError

MOST_OBJECTS = 1_000_000
# Code that mentions one of these may read any attribute.
_REFLECTION = {
    *("getattr", "hasattr", "setattr", "attrgetter", "methodcaller", "vars", "__dict__"),
    *("asdict", "astuple", "globals", "eval", "deepcopy"),
}
# With these, code can make an instance of a class that it does not name.
_CLONING = {"type", "__class__", "replace"}
# Names that suggest a clock or fresh entropy, whose use only a second trace can show.
_VOLATILE = re.compile(
    r"(time|perf_counter|monotonic|process_time)(_ns)?|(utc)?now|today|default_timer|urandom|uuid4"
    r"|secrets|default_rng|spawn|Generator|RandomState|(System)?Random"
)
# The objects of these packages compute with their attributes, in code that is not searched.
_SELF_READING = {"numpy", "scipy", "sklearn", "queue"}
_GENERATORS = (np.random.Generator, np.random.RandomState, random.Random)
# What bound methods, properties, partials and caches lead to.
_PARTS = ("__func__", "__self__", "fget", "fset", "func", "args", "keywords", "__wrapped__")


class Captured:
    """The guards for everything that can be reached from some roots."""

    def __init__(self, roots: Iterable[tuple[str, Any]]) -> None:
        self.guards: list[Guard] = []
        self.watched: list[Guard] = []  # Tested only after tracing, to see what the call changed.
        self.values: dict[Any, str] = {}  # How each Value is reached.
        self._functions: list[types.FunctionType] = []  # The user's.
        self._volatile: list[str] = []
        self._namespaces: list[tuple[str, Any]] = []  # The user's modules, classes and functions.
        self._names = Names(self._guard)
        self._seen: dict[Any, Any] = {}
        self._modules = set(sys.modules)
        self._queue = deque(roots)
        while self._queue:
            path, x = self._queue.popleft()
            if isinstance(x, Node) and self.values.get(x, "]").endswith("]"):
                self.values[x] = path  # layer.weight says more than opt.parameters[0].
            if not isinstance(x, ATOMS) and self._is_new(id(x), x):
                self._visit(path, x)
            if len(self._seen) > MOST_OBJECTS:
                raise TraceError(
                    f"jit would have to watch over {MOST_OBJECTS:,} objects, such as {path}. "
                    "Pass large data as an array argument."
                )
        self._guard_absences()

    @property
    def volatile(self) -> str:
        """Where the code may read a clock or make an unseeded generator, if anywhere."""
        return self.place(" ".join(self._volatile)) if self._volatile else ""

    @property
    def is_outdated(self) -> bool:
        """Whether the code has since imported a module that the search should have entered."""
        imports = any(mentions_of(function.__code__).modules for function in self._functions)
        return imports and any(is_users(sys.modules[x]) for x in set(sys.modules) - self._modules)

    def place(self, path: str) -> str:
        """The user's line that assigns to, or else mentions, the last name in a path."""
        for name in reversed(re.findall(r"\w+", path)):
            codes = [function.__code__ for function in self._functions]
            for code in sorted(codes, key=lambda code: name not in mentions_of(code).stored):
                if line := mentions_of(code).lines.get(name):
                    text = linecache.getline(code.co_filename, line).strip()
                    return f"at {Path(code.co_filename).name}:{line}: {text}"
        return "in the function or in one that it calls"

    def _is_new(self, key: Any, kept: Any = None) -> bool:
        is_new = key not in self._seen
        self._seen[key] = kept  # While it lives, no other object has its id.
        return is_new

    def _guard(self, guard: Guard) -> None:
        if type(guard) is not Guard:  # A bare Guard only leads on to more objects.
            self.guards.append(guard)
        if guard.expected is not ABSENT:
            self._queue.append((guard.path, guard.expected))

    def _guard_absences(self) -> None:
        """Attributes that modules, classes and functions lack, but that the code tests or sets."""
        found = [mentions_of(function.__code__) for function in self._functions]
        probed = {name for mentions in found for name in mentions.probed}
        stored = {name for mentions in found for name in mentions.stored}
        for path, owner in self._namespaces:
            for name in sorted((probed | stored).difference(vars(owner))):
                guard = guards.Member(f"{path}.{name}", owner, name, ABSENT)
                (self.guards if name in probed else self.watched).append(guard)

    def _visit(self, path: str, x: Any) -> None:
        name = x.__name__ if inspect.isroutine(x) and hasattr(x, "__name__") else ""
        if _VOLATILE.fullmatch(name) or isinstance(x, random.SystemRandom):
            self._volatile.append(path)
        if isinstance(x, Node):
            if is_users(type(x)):
                self._visit_attributes(path, x)
        elif isinstance(x, types.FunctionType):
            self._visit_function(path, x)
        elif isinstance(x, types.ModuleType):
            self._visit_module(path, x)
        elif isinstance(x, type):
            self._visit_class(x)
            self._names.learn(x.__mro__, read=False)
        elif isinstance(x, _GENERATORS):
            if not isinstance(x, random.SystemRandom):
                self.watched.append(guards.Draws(path, x, expected=guards.state_of(x)))
        elif isinstance(x, ContextVar):
            self._guard(guards.Reading(path, partial(x.get, None), expected=x.get(None)))
        elif isinstance(x, weakref.ref):
            self._guard(guards.Reading(path, x, expected=x()))
        elif isinstance(x, operator.attrgetter | operator.methodcaller):
            self._names.learn_all()
        elif isinstance(x, Iterator) and not isinstance(x, io.IOBase):
            raise TraceError(
                f"jit cannot repeat reads from the iterator {path}, {self.place(path)}\n"
                "Advance it outside the function, and pass the item as an argument."
            )
        elif hasattr(type(x), "__jit_reads__"):
            self._queue.append((path, x.__jit_reads__()))
        else:
            self._visit_contents(path, x)
            self._visit_attributes(path, x)

    def _visit_function(self, path: str, function: types.FunctionType) -> None:
        users = is_users(function)
        for name, cell in zip(
            function.__code__.co_freevars, function.__closure__ or (), strict=True
        ):
            if cell == guards.EMPTY_CELL:
                self.guards.append(guards.Empty(name, cell))
            elif name == "__class__":  # For super(), which makes no instance.
                self._visit_class(cell.cell_contents)
            elif users:
                self._guard(guards.Attribute(name, cell, "cell_contents", cell.cell_contents))
            elif not isinstance(cell.cell_contents, weakref.WeakKeyDictionary):  # A cache.
                self._queue.append((name, cell.cell_contents))
        if is_trusted(function):
            return
        mentions = mentions_of(function.__code__)
        self._names.learn(mentions.methods, read=False)
        self._names.learn(mentions.attributes, read=users)
        self._volatile += [x if users else path for x in mentions.names if _VOLATILE.fullmatch(x)]
        if users:
            self._visit_users_function(path, function)

    def _visit_users_function(self, path: str, function: types.FunctionType) -> None:
        mentions, scope = mentions_of(function.__code__), function.__globals__
        self._functions.append(function)
        self._names.learn(mentions.texts, read=True)
        self._queue += [
            (path, function.__defaults__),
            (path, tuple((function.__kwdefaults__ or {}).values())),
        ]
        for name in mentions.modules:
            with suppress(ImportError):  # The statement itself will raise it, if it runs.
                name = resolve_name(name, scope.get("__package__"))
            self._queue += [(x, sys.modules.get(x)) for x in (name, name.split(".")[0])]
        self._visit_namespace(path, function)
        if "IPython.extensions.autoreload" in sys.modules:  # It gives old functions new code.
            self.guards.append(guards.Attribute(path, function, "__code__", function.__code__))
        if not _CLONING.isdisjoint(mentions.names) or "cls" in function.__code__.co_varnames:
            self._names.learn(CONSTRUCTORS, read=False)
        wanted = list(mentions.globals)
        if not _REFLECTION.isdisjoint(mentions.names):
            self._names.learn_all()
            wanted += [name for name in mentions.texts if name in scope]
        for name in wanted:
            if self._is_new((id(scope), name)):
                self._guard(guards.Entry(name, scope, name, scope.get(name, ABSENT)))

    def _visit_namespace(self, path: str, owner: Any) -> None:
        users = is_users(owner)
        if users:
            self._namespaces.append((path, owner))
        for name, item in list(vars(owner).items()):
            guard = (guards.Member if users else Guard)(f"{path}.{name}", owner, name, item)
            if not isinstance(owner, type):
                self._names.when_used(name, guard)
            elif name in CONSTRUCTORS:
                # The class itself is the cue: an instance leads to its methods, but not to these.
                self._names.when_used(owner, guard)
                if users:
                    self._names.when_used(name, Guard(guard.path, owner, name, item))
            elif name.startswith("__") and name != "__repr__" and callable(item):
                self._guard(guard)
            else:
                self._names.when_used(name, guard, loosely=any(map(is_ours, owner.__mro__)))

    def _visit_module(self, path: str, module: types.ModuleType) -> None:
        if not is_trusted(module):
            self._visit_namespace(path, module)
        elif module is random or module is np.random:
            self._queue.append((path, module.random))
        elif package_of(module) in ("numpy", "scipy"):
            for name in ("random", "rvs"):
                self._names.when_used(
                    name, Guard(f"{path}.{name}", None, None, np.random), loosely=True
                )

    def _visit_class(self, kind: type) -> None:
        for base in kind.__mro__:
            if not is_trusted(base) and self._is_new((id(base), "class"), base):
                self._visit_namespace(base.__name__, base)
                for name in _inherited_settings(base):  # The class may yet get its own.
                    path = f"{base.__name__}.{name}"
                    self._names.when_used(name, guards.Member(path, base, name, ABSENT))

    def _visit_contents(self, path: str, x: Any) -> None:
        kind = type(x)
        if hasattr(kind, "__array__") and not is_users(kind) and getattr(x, "dtype", None) != "O":
            self.guards.append(guards.Numbers(path, x, expected=np.array(x)))
            if hasattr(x, "axes"):  # A pandas object has labels too.
                self.guards.append(guards.Reading(path, partial(_has_axes, x, x.axes), None, True))
                self._names.when_used(
                    "sample", Guard("sample", None, None, np.random), loosely=True
                )
        elif isinstance(x, list | tuple | dict | set | np.ndarray) or (
            isinstance(x, Collection)
            and is_trusted(kind)
            and not isinstance(x, range)
            and package_of(kind) not in _SELF_READING
        ):
            items = guards.items_of(x)
            if not isinstance(x, tuple | frozenset):
                self.guards.append(guards.Items(path, x, expected=items))
            keys = [*x.keys()] * 2 if isinstance(x, Mapping) else range(len(items))
            self._queue += [
                (f"{path}[{key!r:.30}]", item)
                for key, item in zip(keys, items, strict=False)
                if not isinstance(item, ATOMS)
            ]

    def _visit_attributes(self, path: str, x: Any) -> None:
        kind = type(x)
        self._visit_class(kind)
        if is_trusted(kind):
            self._queue += [
                (path, getattr(x, part, None))
                for part in _PARTS
                if inspect.getattr_static(x, part, None) is not None
            ]
        own = getattr(x, "__dict__", None) or {}
        attributes = dict(own)
        if type(getattr(x, "__dict__", None)) is dict and package_of(kind) != "pandas":
            self.guards.append(guards.Keys(f"the attributes of {path}", vars(x), path, set(own)))
        for base in (x for x in kind.__mro__ if not is_trusted(x) and x not in Value.__mro__):
            for name, slot in vars(base).items():
                if isinstance(slot, types.MemberDescriptorType) and hasattr(x, name):
                    attributes[name] = getattr(x, name)
        # Our code reads the data of objects that derive from our classes, and of no others.
        loosely = any(map(is_ours, kind.__mro__))
        self_reading = any(package_of(base) in _SELF_READING for base in kind.__mro__)
        for name, item in attributes.items():
            # A descriptor of the same name may hide the entry.
            hidden = name in own and hasattr(kind, name)
            make, holder = (guards.Entry, own) if hidden else (guards.Attribute, x)
            guard = make(f"{path}.{name}", holder, name, item)
            # Module.parameters() reads attributes without naming them.
            if self_reading or (hasattr(kind, "parameters") and _holds_parameters(item)):
                self._guard(guard)
            else:
                self._names.when_used(name, guard, loosely)


def _inherited_settings(kind: type) -> list[str]:
    members = [item for base in filter(is_users, kind.__mro__) for item in vars(base).items()]
    return [name for name, x in members if not is_code(x) and name not in vars(kind)]


def _holds_parameters(x: Any) -> bool:
    pending, seen = [x], set()
    for item in pending:
        if isinstance(item, Value) or hasattr(type(item), "parameters"):
            return True
        if isinstance(item, list | tuple | dict) and id(item) not in seen:
            seen.add(id(item))
            pending += item.values() if isinstance(item, dict) else item
    return False


def _has_axes(table: Any, axes: list[Any]) -> bool:
    return all(now.equals(before) for now, before in zip(table.axes, axes, strict=True))
