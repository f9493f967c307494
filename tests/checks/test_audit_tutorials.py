"""The two published tutorials, diagnosed from the numbers that they print."""

import numpy as np
import pytest

import tinygrad_bp as bp
from tinygrad_bp import Value, nn

RATE = 0.45
OUTPUT_DELTA = 0.1332253
W1_CHANGE = [0.03731729, 0.02698807]
PUBLISHED_W0_CHANGE = [0.005834304, -0.022362575]
TEXTBOOK_W0_CHANGE = [0.000845328, -0.005935583]


def network(x, weights, y):
    for i, weight in enumerate(weights):
        z = x @ Value(weight, label=f"w{i}")
        z.label = f"z{i + 1}"
        x = bp.sigmoid(z)
    return nn.squared_error(x, y)


@pytest.fixture
def small():
    return network(np.ones(2), [[[0.4, -0.1], [0.1, -0.1]], [[0.06], [-0.4]]], [1.0])


def test_xor_printed_deltas():
    out = np.array([0.554772, 0.572816, 0.522067, 0.538946])
    z = Value(np.log(out / (1 - out)), label="z")
    loss = nn.squared_error(bp.sigmoid(z), [0.0, 1, 1, 0])
    published = bp.audit(loss, {"z": [-0.1285460, 0.0984933, 0.1116979, -0.1254074]}, factor=-1)
    assert (published.first_wrong, published.causes) == ("z", ["derivative-at-output"])
    assert bp.audit(loss, {"z": [-0.1370287, 0.1045310, 0.1192505, -0.1339190]}, factor=-1).ok


@pytest.mark.parametrize("keys", [("z2", "z1"), ("w1", "w0"), ("z2", "w1", "z1", "w0"), ("w0",)])
def test_xor_procedure(keys):
    x, y = (
        np.array([[0.0, 0, 1], [0, 1, 1], [1, 0, 1], [1, 1, 1]]),
        np.array([[0.0], [1], [1], [0]]),
    )
    rng = np.random.default_rng(0)
    w0, w1 = rng.uniform(-1, 1, (3, 4)), rng.uniform(-1, 1, (4, 1))
    hidden = bp.sigmoid(x @ w0)
    out = bp.sigmoid(hidden @ w1)
    z2 = (y - out) * bp.sigmoid(out) * (1 - bp.sigmoid(out))
    z1 = z2 @ w1.T * bp.sigmoid(hidden) * (1 - bp.sigmoid(hidden))
    claims = {"z2": z2, "z1": z1, "w1": hidden.T @ z2, "w0": x.T @ z1}
    report = bp.audit(network(x, [w0, w1], y), {key: claims[key] for key in keys}, factor=-1)
    assert report.first_wrong == keys[0]
    # Both layers make the slip. Weight changes only inherit it from deltas that are claimed.
    own = [key for key in keys if key[0] == keys[0][0]]
    assert [entry.key for entry in report.entries if entry.status == "wrong"] == own
    assert all(report[key].causes == ["derivative-at-output"] for key in own)


def test_221_weight_changes(small):
    report = bp.audit(small, {"w1": W1_CHANGE, "w0": [PUBLISHED_W0_CHANGE] * 2}, factor=-RATE)
    assert report["w1"].status == "right"
    assert (report.first_wrong, report.causes) == ("w0", ["missing-derivative", "updated-weights"])
    assert "learning rate of 0.45" in report.summary
    assert bp.audit(small, {"w1": W1_CHANGE, "w0": [TEXTBOOK_W0_CHANGE] * 2}, factor=-RATE).ok


def test_221_deltas(small):
    hidden = np.divide(PUBLISHED_W0_CHANGE, RATE).round(7)
    report = bp.audit(small, {"z2": OUTPUT_DELTA, "z1": hidden}, factor=-1)
    assert (report.first_wrong, report.causes) == ("z1", ["missing-derivative", "updated-weights"])
    assert bp.audit(small, {"z2": OUTPUT_DELTA, "z1": [0.001878506, -0.013190184]}, factor=-1).ok


def test_221_built_from_scalars():
    """One number cannot confirm a fitted rate, but the two hidden units bear each other out."""
    into = [[Value(0.4), Value(0.1)], [Value(-0.1), Value(-0.1)]]
    out_of = [Value(0.06), Value(-0.4)]
    hidden = [(a * 1.0 + b * 1.0).sigmoid() for a, b in into]
    loss = (1 - (hidden[0] * out_of[0] + hidden[1] * out_of[1]).sigmoid()) ** 2 / 2
    claims = dict(zip(out_of, W1_CHANGE, strict=True))
    for unit, change in zip(into, PUBLISHED_W0_CHANGE, strict=True):
        claims |= dict.fromkeys(unit, change)
    report = bp.audit(loss, claims, factor=-RATE)
    assert report.causes == ["missing-derivative", "updated-weights"]
    assert bp.audit(loss, {into[0][0]: PUBLISHED_W0_CHANGE[0]}, factor=-RATE).causes == []


def test_mazur_step():
    w0, w1 = Value([[0.15, 0.25], [0.20, 0.30]]), Value([[0.40, 0.50], [0.45, 0.55]])
    out = bp.sigmoid(bp.sigmoid(np.array([0.05, 0.10]) @ w0 + 0.35) @ w1 + 0.60)
    loss = nn.squared_error(out, [0.01, 0.99])
    loss.backward()
    change = -0.5 * w1.grad
    change[0, 0] = -0.04108352  # 0.35891648 − 0.40
    assert bp.audit(loss, {w1: change.round(8)}, factor=-0.5).ok
