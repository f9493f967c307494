import math
import subprocess
import sys

import numpy as np
import pytest
from pictured import classifier, two_two_one, two_two_one_model

import tinygrad_bp as bp
from tinygrad_bp import Value, errors, nn
from tinygrad_bp.ops import REGISTRY, Op


def test_a_reader_finds_the_textbook_formula_and_the_published_delta():
    loss, names = two_two_one()
    text = str(bp.explain(loss, names=names))
    assert "out · (1 − out) = 0.4643807 · (1 − 0.4643807) = 0.2487313" in text
    assert "-0.5356193 × 0.2487313 = -0.1332253" in text
    assert "∂loss/∂z1 = [-0.001878506, 0.01319018]" in text

    unnamed = bp.explain(nn.squared_error(two_two_one_model()(np.ones(2)), np.ones(1)))
    for view in (str(unnamed), unnamed._repr_html_()):
        assert "out · (1 − out)" in view
        assert "0.1332253" in view


def test_paths_that_merge_are_summed():
    a, b = Value(2.0, label="a"), Value(5.0, label="b")
    text = str(bp.explain(np.log(a) + a * b - np.sin(b)))
    assert "sum of 2 paths  ∂loss/∂a = 5 + 0.5 = 5.5" in text
    assert "∂loss/∂b = -0.2836622 + 2 = 1.716338" in text
    assert "∂loss/∂b needs 1 more path" in text


def test_a_square_takes_two_steps():
    a = Value(3.0, label="a")
    steps = bp.explain(a * a).steps
    assert [(step.contribution, step.gradient) for step in steps] == [(3, None), (3, 6)]
    assert steps[1].title == "loss = a · a, back to a (operand 2)"


@pytest.mark.parametrize(
    ("function", "formula"),
    [
        (np.tanh, "1 − result²"),
        (np.exp, "result"),
        (np.cos, "−sin(x)"),
        (np.sqrt, "1 / (2 · result)"),
        (np.arctan, "1 / (1 + x · x)"),
        (bp.relu, "result > 0"),
        (lambda x: x**3, "3 · x²"),
        (lambda x: 2**x, "result · log(2)"),
        (lambda x: 5 - x, "−1"),
        (lambda x: 1 / x, "−result / x"),
        (lambda x: x @ np.ones((3, 2)), "array[3×2]ᵀ"),
        (lambda x: x[1:], "upstream at [1:], else 0"),
        (np.mean, "1 / 3"),
        (lambda x: nn.mse(x, np.array([1.0, 0, 0])), "2 · (x − [1, 0, 0]) / 3"),
        (bp.primitive(np.sin, lambda g, out, x: g * np.cos(x)), "cos(x)"),
    ],
)
def test_formulas(function, formula):
    out = function(Value([0.5, 1.0, 2.0], label="x"))
    assert bp.explain(out, seed=np.ones(out.shape)).steps[0].formula == formula


def test_formulas_come_from_the_rule_that_the_engine_runs(monkeypatch):
    op = Op("odd", "elementwise", np.sin, (lambda m, g, out, x: g * m.exp(x) / 7,))
    monkeypatch.setitem(REGISTRY, "odd", op)
    (step,) = bp.explain(bp.engine.apply(op, Value(1.0, label="x"))).steps
    assert (step.formula, step.local) == ("exp(x) / 7", pytest.approx(math.e / 7))


def test_the_printed_form_does_not_cost_the_tail():
    (step,) = bp.explain(bp.sigmoid(Value(40.0))).steps
    assert step.local == pytest.approx(math.exp(-40), rel=1e-12, abs=0)


@pytest.mark.parametrize(
    "rule",
    [
        lambda g, out, x: g * math.cos(x),
        lambda g, out, x: g * np.cos(np.asarray(x)),
        lambda g, out, x: g * np.cos(x) if x > 0 else g,
    ],
)
def test_a_rule_that_refuses_symbols_is_explained_in_numbers(rule):
    (step,) = bp.explain(bp.primitive(np.sin, rule)(Value(1.0))).steps
    assert (step.formula, step.local) == ("", pytest.approx(math.cos(1)))


FUNCTIONS = {
    "softmax": bp.softmax,
    "logsumexp": bp.logsumexp,
    "gelu": bp.gelu,
    "softplus": bp.softplus,
    "std": np.std,
    "column means": lambda x: x.mean(axis=0),
    "row maxima": lambda x: x.max(axis=1),
    "prod": np.prod,
    "clip": lambda x: np.clip(x, 0.6, 1.2),
    "maximum": lambda x: np.maximum(x, x[0]),
    "hypot": lambda x: np.hypot(x, x[0]),
    "log10": np.log10,
    "where": lambda x: np.where(x > 1, x**2, -x),
    "gather": lambda x: x[[0, 0, 2], 1:],
    "split": lambda x: np.concatenate(np.split(x, 3)[::-1]),
    "dot": lambda x: x[0] @ x[0],
    "self product": lambda x: x @ x,
    "einsum": lambda x: np.einsum("ij,kj->ik", x, x),
    "solve": lambda x: np.linalg.solve(x, x[0] ** 2),
    "norm": np.linalg.norm,
    "eigh": lambda x: (lambda w, v: v**2 * w)(*np.linalg.eigh(x)),
    "cross_entropy": lambda x: nn.cross_entropy(x, [0, 2, 1]),
    "empty": lambda x: x[:0] * 2,
}


@pytest.mark.parametrize("expand", [False, True])
@pytest.mark.parametrize("name", FUNCTIONS)
def test_the_arithmetic_adds_up_to_the_finite_difference(name, expand):
    data = np.random.default_rng(1).uniform(0.3, 1.5, (3, 3))

    def loss(x):
        return np.sum(np.sin(FUNCTIONS[name](x)))

    root = loss(Value(data, label="x"))
    explanation = bp.explain(root, expand=expand)
    nudges = 1e-6 * np.eye(9).reshape(9, 3, 3)
    expected = [(loss(data + nudge) - loss(data - nudge)) / 2e-6 for nudge in nudges]
    total = sum(step.contribution for step in explanation.steps if step.operand == "x")
    np.testing.assert_allclose(total.ravel(), expected, atol=1e-7)
    for step in explanation.steps:
        if "upstream × local = " in "".join(row.text(7) for row in step.rows):
            product = np.ravel(step.upstream * step.local)
            np.testing.assert_allclose(product, np.ravel(step.contribution), atol=1e-12)
    picture = bp.draw(root, edges=True, expand=expand, max_nodes=200)
    assert picture.source.count(" -> ") == len(explanation.steps)


@np.errstate(all="ignore")
def test_discarded_elements_send_back_zero_and_the_text_says_why():
    x = Value([4.0, -1.0], label="x")
    explanation = bp.explain(np.where(x > 0, np.sqrt(x), 0).sum())
    assert explanation.steps[-1].gradient.tolist() == [0.25, 0]
    assert "0 for elements that were discarded" in str(explanation)


def test_a_bias_is_summed_over_the_batch():
    assert "summed over the broadcast axes" in str(bp.explain(classifier()[2]))


def test_a_long_pass_is_cut_short_and_says_so(tmp_path):
    x = y = Value(1.0, label="x")
    for _ in range(3000):
        y = y * 1.001
    explanation = bp.explain(y, max_steps=5)
    assert len(explanation.steps) == 5
    assert "after 2,995 more steps" in str(explanation)
    assert f"∂loss/∂x = {1.001**3000:.7g}" in str(explanation)
    assert "Too large to read" in explanation.save(tmp_path / "a" / "steps.html").read_text("utf-8")
    assert bp.explain(x).steps == []


def test_a_tensor_needs_a_seed_and_no_grad_is_named():
    y = Value([1.0, 2.0]) * 3
    with pytest.raises(errors.GradientError, match="seed="):
        bp.explain(y)
    assert bp.explain(y, seed=[1, 10]).steps[0].gradient.tolist() == [3, 30]
    with bp.no_grad(), pytest.raises(errors.GradientError, match="no_grad"):
        bp.explain(y.sum())


def test_programs_that_do_not_look_load_none_of_this():
    script = (
        "import sys, tinygrad_bp as bp; (bp.Value(1.0) * 2).backward();"
        "print('tinygrad_bp.visual' in sys.modules)"
    )
    assert subprocess.check_output([sys.executable, "-c", script], text=True) == "False\n"
