"""Pictures of graphs and networks, the backward pass step by step, and the search for trouble."""

from tinygrad_bp.visual.drawing import draw
from tinygrad_bp.visual.explanation import explain

__all__ = ["draw", "explain"]
