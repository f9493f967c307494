"""Layers and losses."""

from tinygrad_bp.nn.convolution import Conv2d, MaxPool2d
from tinygrad_bp.nn.layers import MLP, Dropout, Embedding, Flatten, LayerNorm, Linear, Sequential
from tinygrad_bp.nn.losses import binary_cross_entropy, cross_entropy, mse, squared_error
from tinygrad_bp.nn.module import Module

__all__ = [
    "MLP",
    "Conv2d",
    "Dropout",
    "Embedding",
    "Flatten",
    "LayerNorm",
    "Linear",
    "MaxPool2d",
    "Module",
    "Sequential",
    "binary_cross_entropy",
    "cross_entropy",
    "mse",
    "squared_error",
]
