"""Layers and losses."""

from tinygrad_bp.nn.layers import MLP, Linear
from tinygrad_bp.nn.losses import binary_cross_entropy, cross_entropy, mse, squared_error
from tinygrad_bp.nn.module import Module

__all__ = [
    "MLP",
    "Linear",
    "Module",
    "binary_cross_entropy",
    "cross_entropy",
    "mse",
    "squared_error",
]
