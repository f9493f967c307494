"""A small reverse-mode autograd on NumPy that shows, audits and compiles its work."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from tinygrad_bp import errors, nn, optim
from tinygrad_bp.engine import Value, no_grad, trace_lines
from tinygrad_bp.functions.activations import (
    gelu,
    log_softmax,
    logsumexp,
    relu,
    sigmoid,
    softmax,
    softplus,
)
from tinygrad_bp.transforms import (
    grad,
    hessian,
    hvp,
    jacobian,
    jvp,
    primitive,
    value_and_grad,
    vjp,
    vmap,
)

if TYPE_CHECKING:
    from tinygrad_bp.checks import audit, check_gradient
    from tinygrad_bp.compiler import jit
    from tinygrad_bp.training import fit, load, save
    from tinygrad_bp.visual import diagnose, draw, draw_network, explain

# These load on first use, so that programs that only differentiate start quickly.
_LAZY = {
    "checks": ("audit", "check_gradient"),
    "compiler": ("jit",),
    "training": ("fit", "load", "save"),
    "visual": ("diagnose", "draw", "draw_network", "explain"),
}


def __getattr__(name: str) -> Any:
    for package, names in _LAZY.items():
        if name in names:
            globals()[name] = getattr(import_module(f"{__name__}.{package}"), name)
            return globals()[name]
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")


def __dir__() -> list[str]:
    return __all__


__all__ = [
    "Value",
    "audit",
    "check_gradient",
    "diagnose",
    "draw",
    "draw_network",
    "errors",
    "explain",
    "fit",
    "gelu",
    "grad",
    "hessian",
    "hvp",
    "jacobian",
    "jit",
    "jvp",
    "load",
    "log_softmax",
    "logsumexp",
    "nn",
    "no_grad",
    "optim",
    "primitive",
    "relu",
    "save",
    "sigmoid",
    "softmax",
    "softplus",
    "trace_lines",
    "value_and_grad",
    "vjp",
    "vmap",
]
