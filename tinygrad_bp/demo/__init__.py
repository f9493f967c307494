"""The main job: two tutorials as published, by the textbook's deltas, and by the engine."""

from pathlib import Path

from tinygrad_bp.demo import one_step, pictures, speed, xor_training
from tinygrad_bp.demo.text import say

MOST_ITERATIONS = 1_000_000


def run(folder: Path, seed: int, iterations: int) -> None:
    """Print the four parts, and write the pictures into `folder`."""
    say(
        "Two published tutorials work through backpropagation by hand, and both contain slips. "
        "Each is run here in three ways: as published, by the textbook's deltas in plain NumPy, "
        "and by the engine, which applies the chain rule itself. The last two should agree."
    )
    one_step.show()
    runs = xor_training.show(seed, iterations)
    pictures.show(folder, runs)
    speed.show(seed, iterations)
