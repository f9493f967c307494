"""The demo's plots. Importing this needs matplotlib."""

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

import tinygrad_bp as bp
from tinygrad_bp.demo.xor_training import Run
from tinygrad_bp.tutorials import textbook
from tinygrad_bp.tutorials.xor import TARGETS

# From Okabe and Ito's palette, which colour-blind readers can tell apart.
_BLUE, _SKY, _RED = "#0072B2", "#56B4E9", "#D55E00"
_STYLES = {
    "published": {"color": _RED, "linewidth": 2},
    "textbook": {"color": _SKY, "linewidth": 5},
    "engine": {"color": "black", "linewidth": 1.3, "linestyle": "--"},
}


def _canvas(title: str, x_label: str) -> tuple[Figure, Axes]:
    figure = Figure(figsize=(7, 4.2), dpi=150, layout="constrained")
    axes = figure.add_subplot(title=title, xlabel=x_label)
    axes.spines[["top", "right"]].set_visible(False)
    axes.grid(alpha=0.25)
    return figure, axes


def sigmoid_and_slope() -> Figure:
    """σ and σ′ on [−4, 4], and what the XOR tutorial uses in place of σ′."""
    z = np.linspace(-4, 4, 201)
    a, by_engine = textbook.sigmoid(z), bp.grad(lambda z: bp.sigmoid(z).sum())(z)
    figure, axes = _canvas("The sigmoid and its slope", "z")
    axes.plot(z, a, color=_BLUE, linewidth=2, label="a = σ(z)")
    slopes = {
        "textbook": ("σ′(z) = a(1 − a), by hand", textbook.sigmoid_slope(z)),
        "engine": ("σ′(z), by the engine", by_engine),
        "published": ("σ′(a), the XOR tutorial's slip", textbook.sigmoid_slope(a)),
    }
    for name, (label, slope) in slopes.items():
        axes.plot(z, slope, label=label)[0].set(**_STYLES[name])
    axes.legend(frameon=False)
    return figure


def learning_curves(runs: dict[str, Run]) -> Figure:
    """The error at each iteration of each run."""
    figure, axes = _canvas("Learning XOR", "iteration")
    for name, run in runs.items():
        errors = [textbook.error(output, TARGETS) for output in run.outputs]
        axes.semilogy(errors, label=name)[0].set(**_STYLES[name])
    axes.set_ylabel("E = ½ Σ (target − output)²")
    axes.legend(frameon=False)
    return figure
