from collections import Counter

import numpy as np
import pytest

import tinygrad_bp as bp
from benchmarks import audit_study
from tinygrad_bp import Value, nn
from tinygrad_bp.errors import GradientError, InputError, RangeError, ShapeError


class Net:
    """Two tanh layers under a mean squared error, with the right gradients worked out by hand."""

    def __init__(self, dtype=np.float64):
        rng = np.random.default_rng(0)
        self.x, y, self.w1, self.w2, b = (
            rng.normal(size=shape).astype(dtype) for shape in [(5, 2), (5, 3), (2, 3), (3, 3), 3]
        )
        z1 = self.x @ Value(self.w1, "w1") + Value(b, "b1")
        z2 = np.tanh(z1) @ Value(self.w2, "w2")
        z1.label, z2.label = "z1", "z2"
        self.loss, self.a1, a2 = nn.mse(np.tanh(z2), y), np.tanh(z1.data), np.tanh(z2.data)
        self.dz2 = 2 * (a2 - y) / y.size * (1 - a2**2)

    def back(self, dz2):
        return dz2 @ self.w2.T * (1 - self.a1**2)

    def claims(self, dz2=None, dz1=None):
        dz2 = self.dz2 if dz2 is None else dz2
        dz1 = self.back(dz2) if dz1 is None else dz1
        return {"w1": self.x.T @ dz1, "z1": dz1, "b1": dz1.sum(0), "z2": dz2, "w2": self.a1.T @ dz2}


@pytest.fixture
def net():
    return Net()


def statuses(report):
    return {entry.key: entry.status for entry in report.entries}


@pytest.mark.parametrize("activations", ["TUNING", "HELD_OUT"])
def test_quick_study(activations):
    total = sum(audit_study.study(getattr(audit_study, activations), 60, 1).values(), Counter())
    assert total["Right node"] == total["Trials"] == 65
    assert total["Right causes"] >= 0.95 * total["Trials"]


@pytest.mark.parametrize("dtype", [np.float64, np.float32])
def test_right_claims_in_backward_order(dtype):
    net = Net(dtype)
    report = bp.audit(net.loss, net.claims())
    assert (report.ok, report.first_wrong, report.causes, bool(report)) == (True, None, [], True)
    assert list(statuses(report)) == ["z2", "w2", "z1", "b1", "w1"]
    assert bp.audit(net.loss, net.claims(net.dz2 * dtype(1.001))).causes == ["scale"]


def test_own_slips_are_told_from_inherited_errors(net):
    report = bp.audit(net.loss, net.claims(-net.dz2, -net.dz2 @ net.w2.T))
    assert list(statuses(report).values()) == ["wrong", "inherited", "wrong", *["inherited"] * 2]
    assert (report.causes, report["z1"].causes) == (["sign"], ["missing-derivative"])


def test_two_separate_slips_of_one_kind(net):
    claims = net.claims()
    report = bp.audit(net.loss, {"z2": net.dz2, "w2": -claims["w2"], "z1": -claims["z1"]})
    assert statuses(report) == {"z2": "right", "w2": "wrong", "z1": "wrong"}


def test_an_unknown_slip_gets_no_cause_but_is_still_followed(net):
    report = bp.audit(net.loss, net.claims(net.dz2 + 0.01))
    assert (report.first_wrong, report.causes) == ("z2", [])
    assert "no cause was found" in report.summary
    assert list(statuses(report).values()).count("inherited") == 4


def test_noise_is_never_given_a_cause(net):
    rng, claims = np.random.default_rng(0), net.claims()
    for _ in range(10):
        noisy = (claims["b1"] * rng.uniform(0.5, 2, 3)).round(3)
        assert bp.audit(net.loss, {"b1": noisy}).causes == []


@pytest.mark.parametrize(
    ("scale", "words"),
    [
        (5, "too large by the batch size, 5"),
        (15, "the number of outputs in the batch, 15"),
        (0.5, "too small by a factor of 2"),
        (0.3, "too small by a factor of 3.333"),
        (-2, "too large by a factor of 2, and its sign is flipped"),
    ],
)
def test_scales_are_named(net, scale, words):
    report = bp.audit(net.loss, {"z2": scale * net.dz2})
    assert report.causes == ["scale"] and words in report.summary


def test_one_number_does_not_confirm_a_fitted_scale():
    a, b = Value(0.7), Value(-0.4)
    loss, slope = np.sin(a * b), np.cos(-0.28)
    assert bp.audit(loss, {a: 3 * slope * -0.4}).causes == []
    assert bp.audit(loss, {a: slope * 0.4}).causes == ["sign"]
    assert bp.audit(loss, {a: 3 * slope * -0.4, b: 3 * slope * 0.7}).causes == ["scale"]
    assert bp.audit(loss, {a: 3 * slope * -0.4, b: 5 * slope * 0.7}).causes == []


def test_transposes_and_sums(net):
    claims = net.claims()
    for key, claim, cause in [
        ("w1", claims["w1"].T, "transpose"),
        ("w2", claims["w2"].T, "transpose"),
        ("z1", net.dz2 @ net.w2 * (1 - net.a1**2), "transpose"),
        ("b1", claims["z1"], "missing-sum"),
        ("b1", claims["z1"][0], "missing-sum"),
        ("w2", np.outer(net.a1[-1], net.dz2[-1]), "missing-sum"),
        ("b1", claims["z1"].mean(0), "scale"),
    ]:
        assert bp.audit(net.loss, {key: claim}).causes == [cause]
    report = bp.audit(net.loss, {"b1": np.ones(7), "w1": claims["w1"]})
    assert statuses(report) == {"b1": "wrong", "w1": "right"} and "(7,)" in report.summary
    assert bp.audit(net.loss, {"b1": claims["b1"][None]}).ok


def test_missing_paths_and_repeated_indices():
    x = Value(3.0, label="x")
    assert bp.audit(x * x + np.sin(x), {"x": 6}).causes == ["missing-path"]
    assert bp.audit(x * x + np.sin(x), {"x": np.cos(3)}).causes == ["missing-path"]
    table = Value([1.0, 2.0, 3.0], label="table")
    loss = np.sum(table[[0, 2, 0]] ** 2)
    assert bp.audit(loss, {"table": [2, 0, 6]}).causes == ["missing-sum"]


def test_printed_digits(net):
    claims = net.claims()
    for decimals in (2, 3, 6):
        assert bp.audit(net.loss, {k: c.round(decimals).tolist() for k, c in claims.items()}).ok
    assert bp.audit(net.loss, {"z2": net.dz2.round(3), "z1": net.back(net.dz2.round(3))}).ok
    off = net.dz2.round(4)
    off[1, 1] += 0.0003
    assert not bp.audit(net.loss, {"z2": off}).ok
    assert not bp.audit(net.loss, {"z2": net.dz2 * (1 + 1e-6)}).ok
    x = Value(1.0, label="x")
    for slope, claim in [(0.46, 0.5), (0.3, 0), (1e-9, 0), (6.4, 6), (126, 125)]:
        assert not bp.audit(slope * x, {"x": claim}).ok
    for slope, claim in [(0.00188, 0.002), (12345.678, 12300), (0.13328, 0.1332)]:
        assert bp.audit(slope * x, {"x": claim}).ok


def test_a_model_by_value_and_by_path():
    model, x = nn.MLP(2, [3, 1], activation="sigmoid", rng=0), np.array([[1.0, 2.0], [0.5, -1.0]])
    loss, (first, last) = np.sum(model(x)), model.layers
    hidden = bp.sigmoid(x @ first.weight.data)
    claims = {first.weight: x.T @ np.ones((2, 1)) @ last.weight.data.T}
    report = bp.audit(loss, claims | {"layers.1.weight": hidden.sum(0)})
    assert report.first_wrong is first.weight and report.causes == ["missing-derivative"]
    assert "layers.0.weight: the derivative of the sigmoid is left out" in report.summary
    assert "grad" not in repr(loss) + repr(first.weight)


def test_existing_gradients_and_later_updates_make_no_difference():
    w = Value([1.0, 2.0], label="w")
    loss = np.sum(w**3)
    w.grad, w.data = np.array([7.0, 7.0]), np.zeros(2)
    assert bp.audit(loss, {"w": [3, 12]}).ok and w.grad.tolist() == [7, 7]


@pytest.mark.parametrize("slip", ["sign", "missing-derivative", "derivative-at-output"])
def test_a_batch_of_scalar_graphs(slip):
    rng = np.random.default_rng(0)
    x, y, w1, w2 = (rng.normal(size=shape) for shape in [(4, 2), 4, (2, 3), 3])
    first, second = (np.frompyfunc(Value, 1, 1)(w) for w in (w1, w2))
    loss = np.sum((np.tanh(x @ first) @ second - y) ** 2)
    hidden = np.tanh(x @ w1)
    slope = {"sign": hidden**2 - 1, "missing-derivative": 1}.get(slip, 1 - np.tanh(hidden) ** 2)
    top = 2 * (hidden @ w2 - y)
    claims = [*(x.T @ (np.outer(top, w2) * slope)).flat, *top @ hidden]
    report = bp.audit(loss, dict(zip([*first.flat, *second], claims, strict=True)))
    assert report.causes == [slip]
    assert all(report[w].status == "right" for w in second)


def test_custom_ops_softmax_and_discarded_branches():
    z, weights = Value([-1.0, 0.5, 2.0], label="z"), np.array([1.0, 2.0, 4.0])
    cube = bp.primitive(lambda x: x**3, lambda g, out, x: g * 3 * x**2)
    assert bp.audit(cube(z) @ weights, {"z": 3 * z.data**6 * weights}).causes == [
        "derivative-at-output"
    ]
    assert bp.audit(bp.softmax(z) @ weights, {"z": weights}).causes == ["missing-derivative"]
    with np.errstate(invalid="ignore"):
        loss = np.sum(np.where(z > 0, np.sqrt(z), 0))
    assert bp.audit(loss, {"z": [0, -0.70711, -0.35355]}).causes == ["sign"]


def test_a_deep_graph():
    y = Value(1.0, label="x")
    for _ in range(3000):
        y = y * 1.0001
    assert bp.audit(y, {"x": -(1.0001**3000)}).causes == ["sign"]


def test_text_and_html():
    z = Value([1.0, 2.0], label="<b>z")
    report = bp.audit(np.sum(z**2), {"<b>z": [-2, -4]})
    assert str(report).splitlines() == [
        "node     verdict  yours  correct  why",
        "<b>z[1]  wrong       -4        4  sign",
        "",
        "The first wrong gradient is that of <b>z: its sign is flipped.",
    ]
    assert "<b>" not in report._repr_html_() and "<td>&lt;b&gt;z[1]</td>" in report._repr_html_()


def test_bad_input(net):
    w, twin = Value(1.0, label="w"), Value(2.0, label="w")
    with bp.no_grad():
        unrecorded = w * 2
    for error, words, loss, claims, factor in [
        (InputError, "'z2'", net.loss, {"z3": 1}, 1),
        (InputError, "not computed from w", net.loss, {w: 1}, 1),
        (InputError, "2 nodes", w * twin, {"w": 1}, 1),
        (InputError, "two claims", w * 2, {"w": 2, w: 2}, 1),
        (InputError, "dict", net.loss, {}, 1),
        (InputError, "claim for w", w * 2, {"w": "two"}, 1),
        (InputError, "as a Value", 2.0, {"w": 1}, 1),
        (ShapeError, "one number", w * np.ones(2), {"w": 1}, 1),
        (GradientError, "no_grad", unrecorded, {"w": 1}, 1),
        (GradientError, "NaN", np.sqrt(w - 1) ** 2, {"w": np.nan}, 1),
        (RangeError, "factor", w * 2, {"w": 1}, 0),
    ]:
        with pytest.raises(error, match=words):
            bp.audit(loss, claims, factor=factor)
    assert not bp.audit(w * 2, {"w": np.nan}).ok and not bp.audit(w * 2, {"w": np.inf}).ok
