"""Plants slips in hand-written backward passes of random MLPs, and scores bp.audit on them.

    python -m benchmarks.audit_study [--seed 0] [--count 1200] [--held-out]

The backward pass here is plain NumPy and shares no code with the audit's replay.
"""

import argparse
from collections import Counter
from itertools import pairwise
from typing import NamedTuple

import numpy as np

import tinygrad_bp as bp
from tinygrad_bp import Value, nn


def logistic(z):
    return 1 / (1 + np.exp(-z))


# name: (the function on Values, its derivative on arrays)
TUNING = {
    "sigmoid": (bp.sigmoid, lambda z: logistic(z) * logistic(-z)),
    "tanh": (np.tanh, lambda z: 1 / np.cosh(z) ** 2),
    "relu": (bp.relu, lambda z: 1.0 * (z > 0)),
    "arctan": (np.arctan, lambda z: 1 / (1 + z * z)),
}
# Several primitives each, and not used while the search for causes was tuned.
HELD_OUT = {
    "written-out sigmoid": (logistic, TUNING["sigmoid"][1]),
    "softplus": (bp.softplus, logistic),
    "swish": (lambda z: z * bp.sigmoid(z), lambda z: logistic(z) * (1 + z * logistic(-z))),
    "leaky relu": (lambda z: np.where(z > 0, z, 0.1 * z), lambda z: np.where(z > 0, 1, 0.1)),
    "softsign": (lambda z: z / (1 + abs(z)), lambda z: 1 / (1 + abs(z)) ** 2),
}
SINGLES = (
    *("sign", "scale", "missing-derivative", "derivative-at-output"),
    *("updated-weights", "transpose", "missing-path", "missing-sum"),
)
PAIRS = (
    ("missing-derivative", "updated-weights"),
    ("sign", "derivative-at-output"),
    ("scale", "missing-derivative"),
    ("derivative-at-output", "transpose"),
)
SLIPS = (*((cause,) for cause in SINGLES), *PAIRS)


class Trial(NamedTuple):
    loss: Value
    claims: dict
    factor: float
    first_wrong: str | None


class Network:
    """A random MLP with a random loss. A layer between equal widths may add its input back."""

    def __init__(self, activations, rng):
        self.activate, self.slope = activations[rng.choice(list(activations))]
        depth, batch = rng.integers(2, 5), rng.integers(2, 9)
        widths = rng.integers(2, 7, depth + 1)
        if rng.random() < 0.6:
            widths[1:-1] = widths[1]
        self.w = [rng.normal(size=(m, n)) / np.sqrt(m) for m, n in pairwise(widths)]
        self.skips = [0 < i < depth - 1 and w.shape[0] == w.shape[1] and rng.random() < 0.5
                      for i, w in enumerate(self.w)]  # fmt: skip
        loss = rng.choice(["squared_error", "mse", "cross_entropy"])
        self.squashed = [True] * (depth - 1) + [loss != "cross_entropy"]
        a = Value(rng.normal(size=(batch, widths[0])))
        self.a, self.z = [a.data], []
        for i, w in enumerate(self.w):
            z = a @ Value(w, f"w{i}") + Value(rng.normal(size=w.shape[1]) / 2, f"b{i}")
            z.label = f"z{i}"
            out = self.activate(z) if self.squashed[i] else z
            a = out + a if self.skips[i] else out
            self.z.append(z.data)
            self.a.append(a.data)
        if loss == "cross_entropy":
            y = rng.integers(widths[-1], size=batch)
            shares = np.exp(a.data) / np.exp(a.data).sum(axis=1, keepdims=True)
            self.top = (shares - np.eye(widths[-1])[y]) / batch
        else:
            y = rng.random(a.shape)
            self.top = (a.data - y) * (2 / y.size if loss == "mse" else 1)
        self.loss = getattr(nn, loss)(a, y)

    def backward(self, causes=(), layer=None, scale=1.0, rate=0.0):
        """The gradients in backward order, with these slips made on the way to one layer's."""
        found, da = {}, self.top
        for i in reversed(range(len(self.w))):
            slips, z = causes if i == layer else (), self.z[i]
            if i + 1 < len(self.w):
                w = self.w[i + 1] - rate * found[f"w{i + 1}"] * ("updated-weights" in slips)
                flipped = "transpose" in slips and w.shape[0] == w.shape[1]
                around = da if self.skips[i + 1] and "missing-path" not in slips else 0
                da = found[f"z{i + 1}"] @ (w if flipped else w.T) + around
            dz = da
            if self.squashed[i] and "missing-derivative" not in slips:
                dz = da * self.slope(self.activate(z) if "derivative-at-output" in slips else z)
            dz = dz * (-1 if "sign" in slips else 1) * (scale if "scale" in slips else 1)
            found[f"z{i}"] = dz
            found[f"b{i}"] = dz.sum(axis=0)
            if "missing-sum" in slips:
                found[f"b{i}"] = dz if scale > 1 else dz[-1]
            found[f"w{i}"] = self.a[i].T @ dz
        return found


def printed(x, digits):
    return np.reshape([float(f"{number:.{digits}g}") for number in x.flat], x.shape).tolist()


def differs(a, b, by):
    return a.shape != b.shape or abs(a - b).max() > by * abs(b).max()


def trial(activations, causes, rng):
    """A network and claims, in which each planted slip changes the first wrong claim by 1%."""
    while True:
        network = Network(activations, rng)
        layer, batch = rng.integers(len(network.w)), len(network.top)
        fitted = rng.choice([2, 0.5, batch, 1 / batch, rng.uniform(1.1, 9)]), rng.uniform(0.1, 1)
        right, slipped = network.backward(), network.backward(causes, layer, *fitted)
        kinds = rng.choice(["zbw", "z", "bw", "w"])
        keys = [key for key in right if key[0] in kinds]
        first = next((key for key in keys if differs(slipped[key], right[key], 1e-9)), None)
        if causes:
            if first is None or np.count_nonzero(slipped[first]) < 3:
                continue
            parts = [tuple(set(causes) - {cause}) for cause in causes]
            others = [network.backward(part, layer, *fitted)[first] for part in parts]
            if not all(differs(slipped[first], other, 0.01) for other in others):
                continue
        factor, digits = rng.choice([1, -1, -0.45]), rng.choice([17, 7, 4])
        claims = {
            key: printed(factor * slipped[key], digits) for key in rng.permutation(keys).tolist()
        }
        return Trial(network.loss, claims, float(factor), first)


def study(activations, count, seed):
    """For each slip, and for none: trials, right nodes, right causes, wrong causes, false blame."""
    rng, scores = np.random.default_rng(seed), {causes: Counter() for causes in (*SLIPS, ())}
    for causes, score in scores.items():
        for _ in range(count // len(SLIPS)):
            loss, claims, factor, first = trial(activations, causes, rng)
            report = bp.audit(loss, claims, factor=factor)
            right = set(report.causes) == set(causes)
            score["Trials"] += 1
            score["Right node"] += report.first_wrong == first
            score["Right causes"] += right
            score["Other causes"] += bool(report.causes) and not right
            own = [entry for entry in report.entries if entry.status == "wrong"]
            score["Inherited error taken for a slip"] += len(own) > 1
    return scores


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--count", type=int, default=1200, help="of trials with slips")
    parser.add_argument("--held-out", action="store_true", help="activations not used in tuning")
    options = parser.parse_args()
    scores = study(HELD_OUT if options.held_out else TUNING, options.count, options.seed)
    rows = {" + ".join(causes): scores[causes] for causes in SLIPS}
    rows |= {"all slips": sum(rows.values(), Counter()), "no slip": scores[()]}
    columns = list(scores[()])
    print(f"| Planted | {' | '.join(columns)} |\n{'|---' * (len(columns) + 1)}|")
    for name, score in rows.items():
        print(f"| {name} | {' | '.join(str(score[column]) for column in columns)} |")


if __name__ == "__main__":
    main()
