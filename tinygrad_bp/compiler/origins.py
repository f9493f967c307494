"""Whose code a function, class or module is: a trusted library's, ours, or the user's."""

import sys
import sysconfig
import types
from typing import Any

# Code that is taken to depend on its arguments alone.
_TRUSTED = {
    *("numpy", "scipy", "pandas", "sklearn", "joblib", "dask"),
    *("matplotlib", "tqdm", "IPython", "pytest", "_pytest"),
}
_STANDARD_LIBRARY = sysconfig.get_path("stdlib")


def package_of(x: Any) -> str:
    """The top-level package of a function, class or module."""
    if isinstance(x, types.FunctionType):
        name = x.__globals__.get("__name__")  # functools.wraps overwrites __module__.
    else:
        name = x.__name__ if isinstance(x, types.ModuleType) else getattr(x, "__module__", None)
    return name.split(".")[0] if isinstance(name, str) else ""


def is_trusted(x: Any) -> bool:
    """Whether it belongs to a library whose code is not searched."""
    package = package_of(x)
    if package not in sys.stdlib_module_names:
        return package in _TRUSTED
    # A user's module may share its name with one in the standard library.
    file = getattr(sys.modules.get(package), "__file__", None)
    return not file or file.startswith((_STANDARD_LIBRARY, sys.base_exec_prefix))


def is_ours(x: Any) -> bool:
    """Whether it belongs to this package, whose code is searched but taken not to change."""
    return package_of(x) == "tinygrad_bp"


def is_users(x: Any) -> bool:
    """Whether it is neither trusted nor ours."""
    return not is_trusted(x) and not is_ours(x)
