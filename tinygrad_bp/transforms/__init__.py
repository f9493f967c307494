"""Functions in, functions out: `grad` and its kin, `vmap`, and new primitives."""

from tinygrad_bp.transforms.custom import primitive
from tinygrad_bp.transforms.derivatives import grad, hvp, jvp, value_and_grad, vjp
from tinygrad_bp.transforms.jacobians import hessian, jacobian
from tinygrad_bp.transforms.mapping import vmap

__all__ = [
    "grad",
    "hessian",
    "hvp",
    "jacobian",
    "jvp",
    "primitive",
    "value_and_grad",
    "vjp",
    "vmap",
]
