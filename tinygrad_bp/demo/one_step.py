"""Part 1: the 2-2-1 walk-through, number by number."""

from collections.abc import Iterator
from itertools import islice

import numpy as np

from tinygrad_bp.demo.networks import audit_deltas, engine_steps
from tinygrad_bp.demo.text import heading, quote, say, table
from tinygrad_bp.tutorials import textbook, walkthrough
from tinygrad_bp.tutorials.textbook import Step
from tinygrad_bp.tutorials.walkthrough import INPUTS, MOMENTUM, RATE, TARGETS, WEIGHTS


def _quantities(training: Iterator[Step]) -> dict[str, tuple[float, int]]:
    """The walk-through's numbers in its order, each with as many decimals as it prints."""
    first, second = islice(training, 2)
    units = ("unit 1", "unit 2")
    links = [f"input {i} to {unit}" for unit in units for i in (1, 2)]
    groups = [
        ("hidden activation", units, first.activations[1], 7),
        ("output", [""], first.output, 7),
        ("output delta", [""], first.deltas[1], 7),
        ("change of w1", units, first.changes[1], 8),
        ("new w1", units, first.new_weights[1], 8),
        ("hidden delta", units, first.deltas[0], 9),
        ("change of w0", [f"into {unit}" for unit in units], first.changes[0][0], 9),
        ("new w0", links, first.new_weights[0].T, 7),
        ("second output", [""], second.output, 7),
        ("second output delta", [""], second.deltas[1], 7),
    ]
    return {
        f"{name}, {part}" if part else name: (number, decimals)
        for name, parts, numbers, decimals in groups
        for part, number in zip(parts, numbers.flat, strict=True)
    }


def show() -> None:
    """Print the three-way table, the slips, and the audit."""
    heading("1. One step on a 2-2-1 network")
    say(
        "From an R walk-through of the example in Mirza Cilimkovic's \"Neural Networks and Back "
        f'Propagation Algorithm". Both inputs are 1, the target is 1, the rate is {RATE} and the '
        f"momentum {MOMENTUM}. The weights w0 are {WEIGHTS[0][:, 0].tolist()} into hidden unit 1 "
        f"and {WEIGHTS[0][:, 1].tolist()} into unit 2, and w1, from those to the output, is "
        f"{WEIGHTS[1][:, 0].tolist()}."
    )
    say(
        "A unit adds up its weighted inputs to z, and its activation is a = sigmoid(z). "
        "Its delta is -dE/dz, where the error E is (target - output)^2 / 2."
    )
    published = _quantities(walkthrough.published_steps())
    by_hand = _quantities(walkthrough.textbook_steps())
    engine = _quantities(engine_steps(WEIGHTS, INPUTS, TARGETS, RATE, MOMENTUM))
    rows = []
    for name, (_, decimals) in published.items():
        # Padded on the right, so that the decimal points line up.
        cells = [
            f"{column[name][0]: .{decimals}f}".ljust(12) for column in (published, by_hand, engine)
        ]
        rows.append([name, *cells, "<- departs" * (cells[0] != cells[1])])
    table(["", " published", " textbook", " engine", ""], rows, "<<<<<")

    gap = max(abs(by_hand[name][0] - engine[name][0]) for name in engine)
    tenth = textbook.weights_after(10, walkthrough.published_steps())
    say(f"The engine and the textbook differ by at most {gap:.1e}.")
    say(
        "The chain rule gives: hidden delta = output delta * w1 * a(1-a). The walk-through "
        "departs from it in two ways, and has a third slip in its update:",
        "- It sends the delta back through w1 after updating w1. The chain rule needs the weights "
        "that the forward pass used.",
        "- It leaves out a(1-a), the slope of the hidden unit's sigmoid.",
        f"- Its momentum adds {MOMENTUM} * (t-1) to every weight at step t, where it should add "
        f"{MOMENTUM} times the previous change. That is 0 in the one step it prints, but after ten "
        f"steps the weights average {np.concatenate(tenth, axis=None).mean():.0f}.",
    )
    say(
        "bp.audit can find such slips. It is given only the network and the published deltas, at "
        "the output (z2) and the hidden layer (z1), and shows the worst element of each:"
    )
    quote(audit_deltas(WEIGHTS, INPUTS, TARGETS, next(walkthrough.published_steps()).deltas))
