"""Pictures of graphs and networks, the backward pass step by step, and the search for trouble."""

from tinygrad_bp.visual.diagnosis import diagnose
from tinygrad_bp.visual.drawing import draw
from tinygrad_bp.visual.explanation import explain
from tinygrad_bp.visual.network import draw_network

__all__ = ["diagnose", "draw", "draw_network", "explain"]
