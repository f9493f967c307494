"""The names that code mentions, which decide the attributes that it may read."""

import dis
import types
from collections import defaultdict
from collections.abc import Callable, Iterable
from functools import lru_cache
from typing import Any

from tinygrad_bp.compiler.guards import Guard

CONSTRUCTORS = ("__init__", "__new__", "__post_init__")


class Mentions:
    """The names in a code object and in those nested in it, by use, each with its line."""

    def __init__(self, code: types.CodeType) -> None:
        uses: dict[str, dict[str, int]] = defaultdict(dict)
        self.globals, self.modules = uses["globals"], uses["modules"]
        self.attributes = uses["attributes"]
        self.methods = uses["methods"]  # Attributes that are called at once.
        self.probed = uses["probed"]  # As in hasattr(x, "name"): these may be absent.
        self.stored = uses["stored"]
        self.texts = uses["texts"]
        codes = [code]
        for code in codes:
            codes += [x for x in code.co_consts if isinstance(x, types.CodeType)]
            steps = [x for x in dis.get_instructions(code) if x.opname != "EXTENDED_ARG"]
            for position, step in enumerate(steps):
                line = (step.positions and step.positions.lineno) or code.co_firstlineno
                if not _fills_new_object(code, steps, position):
                    for use, name in _uses(steps, position):
                        uses[use].setdefault(name, line)
        self.names = self.globals | self.attributes | self.methods
        self.lines = uses["others"] | self.texts | self.probed | self.names | self.stored


mentions_of = lru_cache(maxsize=4096)(Mentions)


def _fills_new_object(code: types.CodeType, steps: list[dis.Instruction], position: int) -> bool:
    """Whether the step is `self.name = ...` in a constructor, which touches no earlier state."""
    return (
        code.co_name in CONSTRUCTORS
        and steps[position].opname == "STORE_ATTR"
        and steps[position - 1].argval in code.co_varnames[:1]
    )


def _uses(steps: list[dis.Instruction], position: int) -> list[tuple[str, str]]:
    step = steps[position]
    action, name = step.opname, step.argval
    if step.opcode in dis.hasconst:
        if action == "KW_NAMES" or steps[min(position + 1, len(steps) - 1)].opname == "CALL_KW":
            return []  # The keywords of a call.
        items = name if isinstance(name, tuple) else [name]
        return [("texts", x) for x in items if isinstance(x, str)]
    if not isinstance(name, str):
        return []
    if action == "IMPORT_NAME":
        level = steps[position - 2].argval
        return [("modules", "." * level + name)]
    if name in ("getattr", "hasattr") and (text := _literal_name(steps, position)):
        return [("probed", text)]
    if step.opcode not in dis.hasname:
        use = "others"
    elif action.endswith(("GLOBAL", "NAME")):
        use = "globals"
    else:  # From Python 3.12 on, LOAD_ATTR loads methods too, and says so in its description.
        use = "methods" if action == "LOAD_METHOD" or "NULL|self" in step.argrepr else "attributes"
    is_store = action in ("STORE_ATTR", "STORE_GLOBAL", "STORE_DEREF")
    return [(use, name), *[("stored", name)] * is_store]


def _literal_name(steps: list[dis.Instruction], position: int) -> str | None:
    """The text in a call such as `getattr(a.b, "text")` or `getattr(a, "text", None)`."""
    rest = steps[position + 1 : position + 8]
    if not rest or not rest[0].opname.startswith(("LOAD_FAST", "LOAD_DEREF", "LOAD_GLOBAL")):
        return None
    rest = [x for x in rest[1:] if x.opname != "LOAD_ATTR"]
    for count, step in enumerate(rest):
        if step.opcode not in dis.hasconst:
            is_whole = count > 0 and step.opname in ("PRECALL", "CALL")
            return rest[0].argval if is_whole and isinstance(rest[0].argval, str) else None
    return None


def is_code(x: Any) -> bool:
    """Whether an attribute can be called, or computes its value."""
    return callable(x) or hasattr(type(x), "__get__")


class Names:
    """Holds each attribute's guard back until some code that may use the attribute is found.

    Data is used only by code that reads its name: the call `opt.step()` reads no count `self.step`.
    """

    def __init__(self, release: Callable[[Guard], None]) -> None:
        self._release = release
        self._all = False
        self._known: set[tuple[Any, bool]] = set()  # A name, and whether it is read.
        self._waiting: dict[tuple[Any, bool], list[Guard]] = defaultdict(list)

    def when_used(self, name: Any, guard: Guard, loosely: bool = False) -> None:
        """Release the guard now or later. If `loosely`, any mention counts as a use."""
        use = (name, not (loosely or is_code(guard.expected)))
        if use in self._known or (self._all and _is_ordinary(name)):
            self._release(guard)
        else:
            self._waiting[use].append(guard)

    def learn(self, names: Iterable[Any], read: bool) -> None:
        """Some code mentions these names."""
        for name in names:
            for use in {(name, False), (name, read)}:
                self._known.add(use)
                for guard in self._waiting.pop(use, ()):
                    self._release(guard)

    def learn_all(self) -> None:
        """Some code computes the names that it reads."""
        self._all = True
        self.learn([name for name, _ in self._waiting if _is_ordinary(name)], read=True)


def _is_ordinary(name: Any) -> bool:
    return isinstance(name, str) and not name.startswith("__")
