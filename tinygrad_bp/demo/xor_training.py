"""Part 2: XOR by the published rule, the textbook's and the engine."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from tinygrad_bp.demo.networks import audit_deltas, engine_steps
from tinygrad_bp.demo.text import heading, quote, say, table
from tinygrad_bp.tutorials import textbook, xor
from tinygrad_bp.tutorials.textbook import Array, Layers, Step
from tinygrad_bp.tutorials.xor import INPUTS, RATE, TARGETS

REPORTS = 10
THIRD_INPUTS = (1, 0, 0.5, 2, -1)
SEEDS = 20


class Run(NamedTuple):
    """What one way of training did."""

    outputs: Array  # After 0, 1, 2... iterations.
    weights: Layers


def _train(training: Iterator[Step], iterations: int) -> Run:
    outputs = np.empty((iterations + 1, *TARGETS.shape))
    for done in range(iterations):
        step = next(training)
        outputs[done] = step.output
    outputs[-1] = next(training).output
    return Run(outputs, step.new_weights)


def _outputs(weights: Layers, third_input: float) -> Array:
    return textbook.forward(weights, INPUTS * [1, 1, third_input])[-1]


def _all_within(distance: float, outputs: Array) -> Array:
    return np.asarray(np.all(abs(outputs - TARGETS) < distance, axis=(-2, -1)))


def _cell(outputs: Array, decimals: int = 3) -> str:
    return " ".join(f"{x:.{decimals}f}" for x in outputs.flat)


def show(seed: int, iterations: int) -> dict[str, Run]:
    """Train in all three ways, and print what the networks learn."""
    heading("2. XOR on a 3-4-1 network")
    say(
        'From Tetyana Loskutova\'s "Backpropagation Algorithm". The inputs are 001, 011, 101 and '
        "111: two bits, and a third input that is always 1 and acts as a bias. The targets are "
        f"0, 1, 1, 0. All three runs start from the same random weights (seed {seed}). These are "
        "the four outputs after so many iterations:"
    )
    weights = xor.initial_weights(seed)
    runs = {
        "published": _train(xor.published_steps(weights), iterations),
        "textbook": _train(xor.textbook_steps(weights), iterations),
        "engine": _train(engine_steps(weights, INPUTS, TARGETS, RATE), iterations),
    }
    rows = [
        [str(done), *(_cell(run.outputs[done]) for run in runs.values())]
        for done in sorted({iterations * part // REPORTS for part in range(REPORTS + 1)})
    ]
    table(["after", *runs], rows, "><<<")
    gap = np.max(abs(runs["engine"].outputs - runs["textbook"].outputs))
    say(f"Over the whole run, the engine and the textbook differ by at most {gap:.1e}.")

    say(
        "The tutorial departs from the chain rule in both layers. It takes the sigmoid's slope at "
        "the activation a, where the chain rule takes it at z, which gives a(1-a). Both slopes "
        "are positive, so it often learns anyway. On its first deltas, bp.audit reports:"
    )
    quote(audit_deltas(weights, INPUTS, TARGETS, next(xor.published_steps(weights)).deltas))
    _show_other_inputs(runs)
    _show_other_seeds(iterations)
    return runs


def _show_other_inputs(runs: dict[str, Run]) -> None:
    say(
        "The tutorial says that the trained network gives XOR whatever the third input. Does it? "
        '"yes" means that all four outputs round to 0, 1, 1, 0.'
    )
    rows = []
    for third in THIRD_INPUTS:
        outputs = [_outputs(run.weights, third) for run in runs.values()]
        cells = [f"{_cell(x, 2)} {'yes' if _all_within(0.5, x) else 'no'}" for x in outputs]
        rows.append([f"{third:g}", *cells])
    table(["third", *runs], rows, "><<<")
    right = [name for name, run in runs.items() if _all_within(0.5, _outputs(run.weights, 0))]
    which = f"these networks give XOR: {', '.join(right)}" if right else "no network gives XOR"
    say(f"With the third input 0, {which}.")


def _show_other_seeds(iterations: int) -> None:
    say(
        "Training never varies the third input, so what happens at other values is left to the "
        f"first weights. Starting again from each of the seeds 0 to {SEEDS - 1}:"
    )
    stacked = [np.stack(w) for w in zip(*map(xor.initial_weights, range(SEEDS)), strict=True)]
    rows = []
    for name, steps in (("published", xor.published_steps), ("textbook", xor.textbook_steps)):
        weights = textbook.weights_after(iterations, steps(stacked))
        trained, changed = (_outputs(weights, third) for third in (1, 0))
        counts = _all_within(0.1, trained).sum(), _all_within(0.5, changed).sum()
        rows.append([name, *(f"{count} of {SEEDS}" for count in counts)])
    table(["rule", "ends within 0.1 of the targets", "gives XOR with third input 0"], rows, "<>>")
