"""Gradients against finite differences, and hand-derived gradients against the engine."""

from tinygrad_bp.checks.gradient import GradientReport, check_gradient

__all__ = ["GradientReport", "check_gradient"]
