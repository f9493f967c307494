"""The errors that the package raises. Each is also the built-in error that NumPy would raise."""

import linecache
import sys
from pathlib import Path
from types import FrameType

_LIBRARY_PACKAGES = ("tinygrad_bp", "numpy", "contextlib")


class Error(Exception):
    """The base of every error raised by tinygrad_bp."""


class InputError(Error, TypeError):
    """Data of a kind that cannot be used, or a conversion that would lose the gradient."""


class ShapeError(Error, ValueError):
    """Shapes that do not fit together."""


class RangeError(Error, ValueError, IndexError):
    """A label, index or setting outside its range."""


class UnsupportedError(Error, TypeError):
    """A NumPy function or keyword that has no derivative rule."""


class GradientError(Error, RuntimeError):
    """A gradient that cannot be computed as asked."""


class TraceError(Error, RuntimeError):
    """Code that `jit` or `vmap` cannot reproduce faithfully."""


class DivergenceError(Error, FloatingPointError):
    """Training that reached a loss or a parameter that is NaN or infinite."""


class CheckpointError(Error, ValueError):
    """A checkpoint or a saved state that is damaged, or that does not fit the model."""


class NeedsMasks(BaseException):
    """Tells `jit` or `jacobian` to start again, tracking discarded elements. Users never see it."""


def user_line() -> str:
    """The innermost line of the user's own code that is running, as `file:line: source`."""
    frame: FrameType = sys._getframe(1)
    while frame.f_back and frame.f_globals.get("__name__", "").split(".")[0] in _LIBRARY_PACKAGES:
        frame = frame.f_back
    file, line = frame.f_code.co_filename, frame.f_lineno
    return f"{Path(file).name}:{line}: {linecache.getline(file, line).strip()}".rstrip(": ")
