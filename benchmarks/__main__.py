"""Times tinygrad_bp beside its peers, and prints the tables of docs/speed.md.

python -m benchmarks [--mnist mnist.npz] [--only PATTERN] [--rounds 5]
"""

import argparse
import multiprocessing
import os
import re
import statistics
import time
from collections import defaultdict
from concurrent.futures import ProcessPoolExecutor

import numpy as np

from benchmarks import limits, worker
from benchmarks.rows import PEERS, TABLES

_PAUSE = 0.12  # Lets one side's spinning threads fall asleep before the next side is timed.


def new_process():
    return ProcessPoolExecutor(1, multiprocessing.get_context("spawn"))


def sides_of(row):
    """For each side, the function that sets it up, and its arguments."""
    extra = (10_000,) * (row.mode == "repeat")
    peers = {peer: (PEERS[peer] + row.workload, row.args + extra) for peer in row.peers}
    return {"ours": (f"ours.{row.workload}", (*row.args, row.mode)), **peers}


def time_row(row, processes, rounds):
    """Each side's seconds in each round, and the numbers of its check."""
    sides, times, numbers = sides_of(row), defaultdict(list), {}
    if not row.first:
        numbers = {
            x: processes[x].submit(worker.prepare, *call).result() for x, call in sides.items()
        }
    for _ in range(min(rounds, 3) if row.first else rounds):
        for side, call in sides.items():
            time.sleep(_PAUSE)
            if row.first:
                with new_process() as process:
                    seconds, numbers[side] = process.submit(worker.first_call, *call).result()
            else:
                seconds = processes[side].submit(worker.measure).result()
            times[side].append(seconds)
    for peer in row.peers:
        if numbers[peer] is not None:
            slack = row.tolerance * np.abs(numbers[peer]).max()
            np.testing.assert_allclose(numbers["ours"], numbers[peer], 0, slack, err_msg=row.name)
    return times, numbers


def duration(times):
    """The median, and half the range as a share of it."""
    median = statistics.median(times)
    unit, scale = next(
        x for x in (("s", 1), ("ms", 1e3), ("µs", 1e6), ("ns", 1e9)) if median * x[1] >= 1
    )
    return f"{median * scale:.3g} {unit} ±{(max(times) - min(times)) / median / 2:.0%}"


def cells(row, times, numbers):
    def result(side):
        return duration(times[side]) + (
            f", {numbers[side]:.1%} right" if row.workload == "fit" else ""
        )

    if not row.peers:
        return row.name, row.mode, result("ours")
    best = min(row.peers, key=lambda peer: statistics.median(times[peer]))
    ratio = statistics.median(times[best]) / statistics.median(times["ours"])
    target = f"{row.target:.2g}×{', **missed**' * (ratio < row.target)}" if row.target else ""
    return row.name, row.mode, result("ours"), f"{best} {result(best)}", f"{ratio:.2f}×", target


def print_table(title, header, lines):
    for number, line in enumerate(lines):
        if not number:
            print(f"\n### {title}\n\n| {' | '.join(header)} |\n|{'---|' * len(header)}")
        print(f"| {' | '.join(line)} |", flush=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--mnist", help="mnist.npz; without it, fit is timed on made-up images")
    parser.add_argument("--only", default="", help="a pattern for 'table: workload mode'")
    parser.add_argument("--rounds", type=int, default=5)
    options = parser.parse_args()
    if options.mnist:
        os.environ["MNIST"] = options.mnist
    processes = defaultdict(new_process)
    for title, rows in TABLES.items():
        header = ("Workload", "Mode", "Ours", "Best peer", "Speed-up", "Target")
        chosen = [x for x in rows if re.search(options.only, f"{title}: {x.name} {x.mode}")]
        lines = (cells(row, *time_row(row, processes, options.rounds)) for row in chosen)
        print_table(title, header if rows[0].peers else header[:3], lines)
    if re.search(options.only, "Limits"):
        print_table("Limits", ("What", "Measured", "Limit"), limits.lines())


if __name__ == "__main__":
    main()
