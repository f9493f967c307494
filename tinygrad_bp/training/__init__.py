"""The training loop and checkpoints."""

from tinygrad_bp.training.checkpoints import load, save
from tinygrad_bp.training.fitting import fit
from tinygrad_bp.training.history import History

__all__ = ["History", "fit", "load", "save"]
