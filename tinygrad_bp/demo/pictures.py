"""Part 3: pictures of the 2-2-1 example, of the sigmoid, and of XOR being learned."""

from importlib.util import find_spec
from pathlib import Path

import tinygrad_bp as bp
from tinygrad_bp.demo.networks import labelled_pass, sigmoid_network
from tinygrad_bp.demo.text import heading, needs, say, table
from tinygrad_bp.demo.xor_training import Run
from tinygrad_bp.tutorials.walkthrough import INPUTS, TARGETS, WEIGHTS


def show(folder: Path, runs: dict[str, Run]) -> None:
    """Write each picture that this install can make, and say what the others need."""
    heading("3. Pictures")
    written = _graphs(folder) | _plots(folder, runs)
    say(f"Written to {folder}:")
    table(["file", "shows"], list(written.items()), "<<")


def _graphs(folder: Path) -> dict[str, str]:
    from graphviz import ExecutableNotFound

    model = sigmoid_network(WEIGHTS)
    loss, _, _ = labelled_pass(model, INPUTS, TARGETS)
    loss.backward()
    graph = bp.draw(loss)
    try:
        svg = graph.pipe("svg")
    except ExecutableNotFound:
        (folder / "graph.dot").write_text(graph.source, "utf-8")
        say(f"Skipped: graph.svg, network.svg and steps.html. They need {needs('draw')}.")
        return {"graph.dot": "the 2-2-1 graph, as text for any Graphviz viewer"}
    (folder / "graph.svg").write_bytes(svg)
    (folder / "network.svg").write_bytes(bp.draw_network(model, INPUTS[0], TARGETS[0]).pipe("svg"))
    bp.explain(loss).save(folder / "steps.html")
    return {
        "graph.svg": "the 2-2-1 graph: values, and gradients (at z, minus the delta)",
        "network.svg": "the same as neurons and weights, with activations and deltas",
        "steps.html": "its backward pass, step by step: open it in a browser",
    }


def _plots(folder: Path, runs: dict[str, Run]) -> dict[str, str]:
    if not find_spec("matplotlib"):
        say(f"Skipped: sigmoid.png and learning.png. They need {needs('draw')}.")
        return {}
    from tinygrad_bp.demo.plots import learning_curves, sigmoid_and_slope

    sigmoid_and_slope().savefig(folder / "sigmoid.png")
    learning_curves(runs).savefig(folder / "learning.png")
    return {
        "sigmoid.png": "the sigmoid, its slope, and the slope that the XOR tutorial uses",
        "learning.png": "the error of the three XOR runs at each iteration",
    }
