"""How operations are recorded at present. Each thread and task has its own mode."""

import inspect
from contextlib import ContextDecorator
from contextvars import ContextVar
from dataclasses import dataclass
from operator import attrgetter
from typing import Any

from tinygrad_bp.errors import InputError, TraceError, user_line


@dataclass(slots=True)
class Mode:
    """The switches. `plain` says that none is set, and is all that the fast paths read.

    A Mode is never changed: `switched` makes a new one.
    """

    plain: bool = True
    recording: bool = True
    lines: bool = False
    # Inside a function that `grad` or its kin is differentiating.
    transforming: bool = False
    # Derivative rules are running: their arrays are the graph's own, and need no copy.
    sweeping: bool = False
    # Under `jit`, the trace that stands in for every Value's data and gradient.
    trace: Any = None
    # Under `vmap`, the serial numbers of the nodes that depend on a mapped argument.
    mapped: set[int] | None = None
    # Under `vmap`, the checks that were made, which must be made on the whole batch.
    checks: list[Any] | None = None
    # If a list, recorded sweeps don't track discarded elements, and note themselves here. Whoever
    # set it catches NeedsMasks, which a NaN in a gradient raises, and starts again without it.
    hasty: list[None] | None = None

    @property
    def tracing(self) -> bool:
        """Whether the numbers at hand are only an example of those that will flow."""
        return self.trace is not None or self.mapped is not None


_mode = ContextVar("mode", default=Mode())  # noqa: B039 - never changed
_outer_modes: ContextVar[Any] = ContextVar("outer_modes", default=None)  # A linked stack.
_switches_of = attrgetter(*Mode.__slots__)
current_mode = _mode.get


class switched(ContextDecorator):
    """A block, or a decorated function, that runs with some of the mode's switches changed."""

    def __init__(self, **switches: Any) -> None:
        self.switches = switches

    def __enter__(self) -> None:
        outer = current_mode()
        mode = Mode(*_switches_of(outer))
        for name, setting in self.switches.items():
            setattr(mode, name, setting)
        mode.plain = mode.recording and not mode.lines and not mode.tracing
        _outer_modes.set((outer, _outer_modes.get()))
        _mode.set(mode)

    def __exit__(self, *error: object) -> None:
        outer, rest = _outer_modes.get()
        _outer_modes.set(rest)
        _mode.set(outer)

    def __call__(self, function: Any) -> Any:
        tests = (
            inspect.iscoroutinefunction,
            inspect.isgeneratorfunction,
            inspect.isasyncgenfunction,
        )
        if any(test(function) for test in tests):
            raise InputError(
                f"The block would end before the body of {function.__name__} starts, as it is a "
                "generator or coroutine. Put `with bp.no_grad():` inside it."
            )
        return super().__call__(function)


def no_grad() -> switched:
    """A block, or a decorated function, in which nothing is recorded.

    >>> w = Value(3.0)
    >>> with no_grad():
    ...     w -= 1.0
    >>> w.data
    2.0
    """
    return switched(recording=False)


def trace_lines() -> switched:
    """A block in which each operation notes the source line that made it, for `diagnose`.

    >>> with trace_lines():
    ...     y = Value(2.0) * 3
    """
    return switched(lines=True)


def refusal(problem: str, fix: str) -> TraceError:
    """The error for something that a trace cannot reproduce, naming the user's line."""
    trace = current_mode().trace
    error = TraceError(f"{'jit' if trace else 'vmap'} cannot {problem}, at {user_line()}\n{fix}")
    if trace:
        trace.refusals.append(error)  # NumPy and user code may swallow it.
    return error
