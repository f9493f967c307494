"""How operations are recorded at present. Each thread and task has its own mode."""

from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from contextvars import ContextVar
from typing import Any, NamedTuple

from tinygrad_bp.errors import TraceError, user_line


class Mode(NamedTuple):
    """The switches. `plain` says that none is set, and is all that the fast paths read."""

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

    @property
    def tracing(self) -> bool:
        """Whether the numbers at hand are only an example of those that will flow."""
        return self.trace is not None or self.mapped is not None


_mode = ContextVar("mode", default=Mode())  # noqa: B039 - a tuple is immutable
current_mode = _mode.get


@contextmanager
def switched(**switches: Any) -> Iterator[None]:
    """Run a block with some of the mode's switches changed."""
    mode = current_mode()._replace(**switches)
    plain = mode.recording and not mode.lines and not mode.tracing
    token = _mode.set(Mode(plain, *mode[1:]))
    try:
        yield
    finally:
        _mode.reset(token)


def no_grad() -> AbstractContextManager[None]:
    """A block, or a decorated function, in which nothing is recorded.

    >>> w = Value(3.0)
    >>> with no_grad():
    ...     w -= 1.0
    >>> w.data
    2.0
    """
    return switched(recording=False)


def trace_lines() -> AbstractContextManager[None]:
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
