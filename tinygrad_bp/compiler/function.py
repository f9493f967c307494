"""The compiled function: it keeps traces, and finds or makes the one that fits each call."""

import functools
import operator
import sys
import threading
import time
import warnings
from collections import Counter
from collections.abc import Callable
from importlib.util import find_spec
from typing import Any, NamedTuple

from tinygrad_bp.collector import without_full_searches
from tinygrad_bp.compiler.call import TracedCall
from tinygrad_bp.compiler.entry import bound_ports, make_entry
from tinygrad_bp.compiler.executable import Executable
from tinygrad_bp.compiler.guards import Miss
from tinygrad_bp.compiler.scalarize import scalarize
from tinygrad_bp.compiler.simplify import simplify
from tinygrad_bp.engine import current_mode, switched
from tinygrad_bp.errors import InputError, NeedsMasks, RangeError, TraceError

MOST_TRACES = 32
_RETRACES_BEFORE_WARNING = 10
_SECONDS_BETWEEN_INTERRUPTS = 0.02


class _Variant(NamedTuple):
    entry: Callable[..., Any]
    executable: Executable


_NO_TRACE = Miss("there was no trace")


class Compiled:
    """What `jit` returns. `traces` counts the traces made so far."""

    def __init__(self, function: Callable[..., Any], native: bool | None = None) -> None:
        if not callable(function):
            raise InputError(f"jit needs a function, but got {type(function).__name__}.")
        if native and not find_spec("llvmlite"):
            raise ImportError(
                'Native code needs llvmlite, from the [fast] extra: pip install ".[fast]"'
            )
        functools.update_wrapper(self, function, updated=())
        self.function = function
        self.native = find_spec("llvmlite") is not None if native is None else native
        self.traces = 0
        self._asked_native = native
        self._variants: list[_Variant] = []  # Latest used first. Replaced, never changed.
        self._entry: Callable[..., Any] = lambda *call: _NO_TRACE
        self._hasty = True  # Until a gradient is NaN, traces don't track discarded elements.
        self._causes: Counter[str] = Counter()
        self._lock = threading.RLock()

    def __call__(self, /, *args: Any, **keywords: Any) -> Any:
        try:
            result = self._entry(args, keywords, 1)
        except NeedsMasks:
            result = _NO_TRACE
        return self._dispatch(args, keywords, 1) if type(result) is Miss else result

    def repeat(self, count: int, /, *args: Any, **keywords: Any) -> Any:
        """Call the function `count` times without returning to Python, and give the last result."""
        if operator.index(count) < 1:
            raise RangeError(f"repeat needs a count of at least 1, but got {count}.")
        left, stretch = operator.index(count), 1
        while left:  # In stretches, since Python cannot answer Ctrl-C while native code runs.
            stretch, began = min(stretch, left), time.perf_counter()
            result = self._dispatch(args, keywords, stretch)
            left -= stretch
            pace = _SECONDS_BETWEEN_INTERRUPTS / max(time.perf_counter() - began, 1e-7)
            stretch = max(1, int(stretch * min(pace, 1000)))
        return result

    @property
    def source(self) -> str:
        """The latest trace, as a NumPy function."""
        if not self._variants:
            raise TraceError("There is no source before the first call. Call the function once.")
        return self._variants[0].executable.source.text

    def _dispatch(self, args: Any, keywords: Any, count: int) -> Any:
        mode = current_mode()
        if mode.tracing or mode.transforming or mode.lines:
            # Something outside is recording, and needs to see each operation.
            for _ in range(count):
                result = self.function(*args, **keywords)
            return result
        hasty = self._hasty
        try:
            return self._run(args, keywords, count)
        except NeedsMasks as signal:
            if not hasty:
                raise RangeError(
                    "A label, index or other checked number is out of range."
                ) from None
            with self._lock:
                if self._hasty:
                    self._hasty, self._variants, self._entry = False, [], lambda *call: _NO_TRACE
            return self._dispatch(args, keywords, signal.args[0] if signal.args else count)

    def _run(self, args: Any, keywords: Any, count: int) -> Any:
        while True:
            variants, misses = self._variants, []
            for variant in variants:
                result = variant.entry(args, keywords, count)
                if type(result) is not Miss:
                    if variant is not variants[0]:
                        self._prefer(variant)
                    return result
                misses.append(result.cause)
            with self._lock:
                if self._variants is variants:  # Else another thread has made a trace to try.
                    variant = self._compile(args, keywords, misses[:1])
                    break
        result = variant.entry(args, keywords, count)
        if type(result) is Miss:
            raise TraceError(f"jit could not finish, because {result.cause} while it compiled.")
        return result

    def _prefer(self, variant: _Variant) -> None:
        with self._lock:
            others = [other for other in self._variants if other is not variant]
            self._variants, self._entry = [variant, *others][:MOST_TRACES], variant.entry

    def _trace(self, args: Any, keywords: Any) -> TracedCall:
        with switched(hasty=[] if self._hasty else None):
            return TracedCall(self.function, args, keywords)

    def _build(self, args: Any, keywords: Any) -> _Variant:
        call = self._trace(args, keywords)
        volatile = call.captured.volatile
        if volatile and call.fingerprint() != self._trace(args, keywords).fingerprint():
            raise TraceError(
                f"jit cannot repeat {call.name}, which reads a clock or an unseeded generator, "
                f"{volatile}\nDo that outside, and pass the numbers in."
            )
        kind = Executable
        if self.native:
            from tinygrad_bp.compiler.native import NativeExecutable

            kind = NativeExecutable
        bound = bound_ports(call)
        executable = kind(scalarize(simplify(call.program)), call.name, bound)
        return _Variant(make_entry(call, executable, self._lock), executable)

    def _compile(self, args: Any, keywords: Any, causes: list[str]) -> _Variant:
        variant = without_full_searches(self._build, args, keywords)
        self.traces += 1
        self._prefer(variant)
        self._causes.update(causes)
        if causes and self._causes[causes[0]] == _RETRACES_BEFORE_WARNING:
            warnings.warn(
                f"jit has traced {variant.executable.name} {self.traces} times, mostly because "
                f"{causes[0]}. Pass what changes as an array or number argument of a fixed shape.",
                RuntimeWarning,
                stacklevel=5,
            )
        return variant

    def __get__(self, instance: Any, owner: Any = None) -> Any:
        return self if instance is None else _Method(self, instance)

    def __jit_reads__(self) -> Any:
        return self.function

    def __reduce__(self) -> Any:
        # A decorated function's name leads to this object, so pickle could not find the original.
        name = getattr(self, "__qualname__", "")
        found: Any = sys.modules.get(self.__module__)
        for part in name.split("."):
            found = getattr(found, part, None)
        return name if found is self else (Compiled, (self.function, self._asked_native))

    def __repr__(self) -> str:
        return f"<compiled {getattr(self, '__name__', self.function)}>"


class _Method(functools.partial[Any]):
    """A compiled function that was defined in a class, bound to an instance."""

    func: Compiled

    def repeat(self, count: int, /, *args: Any, **keywords: Any) -> Any:
        return self.func.repeat(count, *self.args, *args, **keywords)

    @property
    def source(self) -> str:
        return str(self.func.source)


def jit(function: Callable[..., Any], *, native: bool | None = None) -> Compiled:
    """`function`, compiled: the same results and effects, or an error that says what to change.

    It runs as native code if llvmlite is installed and `native` is not False, and otherwise as
    generated NumPy source. Numbers and arrays are run-time inputs, and a new shape retraces.

    >>> w = Value(0.0)
    >>> opt = optim.SGD([w], lr=0.25)
    >>> @jit
    ... def step(target):
    ...     opt.zero_grad()
    ...     loss = (w - target) ** 2
    ...     loss.backward()
    ...     opt.step()
    ...     return loss
    >>> step(8.0).data, w.data
    (64.0, 4.0)
    >>> step.repeat(100, 8.0).data, w.data
    (0.0, 8.0)
    """
    return Compiled(function, native)
