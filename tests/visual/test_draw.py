import re
import sys
from itertools import pairwise

import graphviz
import numpy as np
import pytest
from pictured import Rendered, classifier, two_two_one

import tinygrad_bp as bp
from tinygrad_bp import Value, errors, nn
from tinygrad_bp.functions.dispatch import composite


def drawn(root, **options):
    return Rendered(bp.draw(root, **options))


def lightness(colour):
    return np.dot([int(colour[i : i + 2], 16) for i in (1, 3, 5)], [0.2126, 0.7152, 0.0722])


def test_the_worked_example_has_one_compact_node_for_each_result():
    loss, names = two_two_one()
    loss.backward()
    picture = drawn(loss, names=names)
    assert len(picture.nodes) == 7
    assert picture.node("z2").text == "z2 = h @ W2 (1,) value -0.1427 grad -0.1332"
    assert picture.node("W2").text == "W2 (2, 1) value 0.06 -0.4 grad -0.08293 -0.05997"
    assert picture.node("z1").text.startswith("z1 = x @ W1")
    assert picture.node("loss").text.startswith("loss = squared_error(out, y)")
    assert float(picture.svg.get("width").removesuffix("pt")) < 1100


def test_gradients_show_as_not_computed_even_after_grad_was_read():
    w = Value([1.0, 2.0], label="w")
    assert not w.grad.any()
    picture = drawn((w * 2).sum())
    assert picture.node("w").text.endswith("grad not computed")
    assert "call backward()" in picture.caption


def test_a_leaf_shows_the_value_that_was_used():
    w = Value(3.0, label="w")
    loss = w * w
    w.data = 7.0
    assert "value 3 " in drawn(loss).node("w").text


def test_large_tensors_are_summarised_in_significant_digits():
    w = Value(np.arange(100, dtype=np.float32).reshape(10, 10), label="w")
    loss = (w * 2.5e-12).sum()
    loss.backward()
    assert drawn(loss).node("w").text == "w (10, 10) float32 value 0 … 99 rms 57.3 grad all 2.5e-12"


def test_a_composed_function_is_one_node_and_opens_on_request():
    loss = np.mean(np.mean(Value(np.ones((2, 3)), label="x"), axis=0) * 3)
    assert [node.text.split(" value")[0] for node in drawn(loss).nodes[1:]] == [
        "v1 = mean(x, axis=0) (3,)",
        "v2 = v1 · 3 (3,)",
        "loss = mean(v2)",
    ]
    for expand in (True, "mean", ["mean"]):
        assert drawn(loss, expand=expand).node("loss").text.startswith("loss = v4 / 3")
    with pytest.raises(errors.InputError, match=r"'maen'.*mean"):
        bp.draw(loss, expand="maen")


def test_opening_a_function_leaves_those_inside_it_closed():
    twice = composite(lambda x: np.mean(x) * 2, "twice")
    picture = drawn(twice(Value([1.0, 2.0], label="x")), expand="twice")
    assert picture.node("v1").text.startswith("v1 = mean(x)")


def test_constants_sit_inline_and_a_square_has_two_edges():
    a = Value(3.0, label="a")
    picture = drawn(1 - a * a)
    assert [edge.title for edge in picture.edges] == ["n0->n1", "n0->n1", "n1->n2"]
    assert picture.node("loss").text.startswith("loss = 1 − v1")
    assert "clip(a, 0, 1)" in drawn(np.clip(a, 0, 1)).node("loss").text
    assert "squared_error(a, 5)" in drawn(nn.squared_error(a, 5)).node("loss").text


def test_arrays_that_a_function_derives_are_not_passed_off_as_its_arguments():
    loss = nn.binary_cross_entropy(Value([1.0, 2.0], label="z"), np.array([1.0, 0.0]))
    assert "binary_cross_entropy(z, …)" in drawn(loss).node("loss").text


def test_names_come_from_labels_then_models_then_variables():
    model, x = nn.MLP(2, [2, 1], rng=0), Value(np.ones(2))
    first, scales = model.layers[0].weight, [Value(2.0), Value(3.0, label="three")]
    _ = loss = (model(x) * scales[0] * scales[1]).sum()
    names = {node.texts[0] for node in drawn(loss, names=locals()).nodes}
    assert {"layers.0.weight", "layers.1.bias", "x", "scales[0]", "three", "loss"} <= names
    assert not {"first", "_", "scales[1]"} & names


def test_two_models_keep_their_parameters_apart():
    encoder, decoder = nn.Linear(2, 2, rng=0), nn.Linear(2, 2, rng=1)
    out = decoder(encoder(np.ones(2)))
    assert drawn(out, names=locals()).node("decoder.weight")
    assert drawn(out).node("Linear1.weight") != drawn(out).node("Linear2.weight")


def test_edges_show_the_local_derivative_and_what_flows_back():
    a, b = Value(2.0), Value(5.0)
    picture = drawn((a * b) ** 2, edges=True)
    assert [edge.text for edge in picture.edges] == ["× 5 100", "× 2 40", "× 20 20"]


def test_larger_gradients_are_darker():
    values = [Value(1.0, label="x0")]
    for i in range(1, 5):
        values.append(values[-1] * 0.001)
        values[-1].label = f"x{i}"
    values[-1].backward()
    picture = drawn(values[-1])
    shades = [lightness(picture.node(f"x{i}").fill) for i in range(5)]
    assert all(a > b for a, b in pairwise(shades))
    assert "gradient size" in picture.caption


@np.errstate(all="ignore")
def test_nan_is_told_by_colour_and_in_words():
    x, w = Value(np.arange(10.0), label="x"), Value(1.0, label="w")
    loss = np.sum(x * np.log(x)) + w
    loss.backward()
    picture = drawn(loss)
    assert "1 NaN" in picture.node("x").text
    assert [node.fill for node in picture.nodes].count(picture.node("x").fill) == 1
    assert picture.node("loss").stroke != picture.node("w").stroke
    assert "NaN or inf in the value" in picture.caption


def test_layers_are_boxes_that_fold():
    model, _, loss = classifier()
    assert sorted(box.text for box in drawn(loss).boxes) == ["layers.0 Linear", "layers.1 Linear"]
    for fold in ("layers.0", model.layers[0]):
        picture = drawn(loss, fold=fold)
        assert [box.text for box in picture.boxes] == ["layers.1 Linear"]
        assert "40 parameters" in picture.node("layers.0").text
    assert len(drawn(loss, fold=True).nodes) == len(drawn(loss, fold="Linear").nodes) == 4
    assert len(drawn(loss, fold=model, edges=True).nodes) == 2
    with pytest.raises(errors.InputError, match=r"layers\.0, layers\.1"):
        bp.draw(loss, fold="layers.7")


def test_a_deep_model_is_folded_by_layer_and_says_so():
    picture = drawn(classifier([4] * 15)[2])
    assert "75 results are folded by layer into 30 nodes" in picture.caption


def chain(n):
    w, x = Value(0.9), Value(0.5)
    for _ in range(n // 2):
        x = (x * w).tanh()
    return x


def wide_sum(n):
    return sum(Value(float(i)) * 2 for i in range(n // 3))


def stack(n):
    return np.stack([Value(1.0) for _ in range(n)]).sum()


def tangle(n):
    rng, values = np.random.default_rng(0), [Value(0.5)]
    for i in range(n // 2):
        values.append(np.sin(values[-1] * values[rng.integers(i + 1)]))
    return values[-1]


def dense(n):
    values = [Value(0.5)]
    for _ in range(int(n**0.5)):
        values.append(np.stack(values).sum())
    return values[-1]


@pytest.mark.parametrize(
    ("build", "n"),
    [(chain, 100_000), (wide_sum, 6000), (stack, 6000), (tangle, 6000), (dense, 700)],
)
def test_graphviz_is_given_little_however_large_the_graph(build, n):
    root = build(n)
    root.backward()
    picture = drawn(root, edges=n < 100_000)
    assert 3 <= len(picture.nodes) <= 60
    assert len(picture.edges) <= 180
    assert "Too large to read" in picture.caption


def test_a_scalar_network_folds_into_its_layers():
    units = [0.1] * 20
    for width in (30, 5):
        units = [sum(Value(0.1) * a for a in units).tanh() for _ in range(width)]
    titles = [node.texts[0] for node in drawn(sum(units)).nodes]
    assert {"600 leaves", "600 × multiply", "30 × tanh", "150 × multiply"} <= set(titles)


def test_the_smallest_limit_still_draws():
    assert len(drawn(tangle(200), max_nodes=3).nodes) == 3


@pytest.fixture
def no_dot(monkeypatch, tmp_path):
    monkeypatch.setenv("PATH", str(tmp_path))


@pytest.mark.parametrize(
    ("kind", "start"), [("svg", b"<?xml"), ("png", b"\x89PNG"), ("pdf", b"%PDF")]
)
def test_the_draw_extra_alone_renders_files(no_dot, tmp_path, kind, start):
    picture = bp.draw(two_two_one()[0])
    assert isinstance(picture, graphviz.Digraph)
    assert picture.pipe(kind).startswith(start)
    assert picture.render(tmp_path / "a", format=kind, cleanup=True) == str(tmp_path / f"a.{kind}")
    picture.render(outfile=tmp_path / f"b.{kind}", cleanup=True)
    assert [path.read_bytes()[: len(start)] for path in tmp_path.iterdir()] == [start, start]
    assert "<svg" in picture.copy()._repr_mimebundle_()["image/svg+xml"]


@pytest.mark.skipif(sys.platform == "win32", reason="the stand-in for dot is a shell script")
def test_dot_is_used_where_it_is_installed(no_dot, tmp_path):
    (tmp_path / "dot").write_text('#!/bin/sh\nwhile read -r line; do :; done\necho "dot $*"\n')
    (tmp_path / "dot").chmod(0o755)
    assert bp.draw(Value(1.0)).pipe("svg", encoding="utf-8") == "dot -Kdot -Tsvg\n"


def test_with_no_renderer_dot_text_works_and_the_error_says_what_to_install(
    no_dot, monkeypatch, tmp_path
):
    monkeypatch.setitem(sys.modules, "pygraphviz", None)
    loss = two_two_one()[0]
    picture, explanation = bp.draw(loss), bp.explain(loss)
    assert picture.source.startswith("digraph")
    assert "0.1332253" in explanation._repr_html_()
    for render in (picture.pipe, lambda: explanation.save(tmp_path / "steps.html")):
        with pytest.raises(errors.Error, match=re.escape('pip install ".[draw]"')):
            render()
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"max_nodes": 10**6}, "max_nodes must be from 3 to 400"),
        ({"digits": 0}, "digits"),
        ({"direction": "up"}, "direction"),
        ({"names": ["x"]}, "locals"),
        ({"edges": True}, "Reduce it to a scalar"),
    ],
)
def test_bad_options_are_refused(options, message):
    with pytest.raises(errors.Error, match=message):
        bp.draw(Value([1.0, 2.0]) * 2, **options)


@pytest.mark.parametrize("tool", [bp.draw, bp.explain, bp.diagnose])
def test_only_values_outside_a_trace_are_taken(tool):
    with pytest.raises(errors.InputError, match="needs a Value"):
        tool(np.ones(2))
    with pytest.raises(errors.TraceError, match="outside the function"):
        bp.vmap(tool)(np.ones(2))


@pytest.mark.parametrize("earlier_backward", [False, True])
def test_looking_changes_no_gradient(tmp_path, earlier_backward):
    model, x, loss = classifier()
    if earlier_backward:
        loss.backward()
    before = bp.draw(loss).source, [p.grad.copy() for p in model.parameters()]
    bp.draw(loss, edges=True)
    bp.diagnose(loss)
    bp.draw_network(model, x[0], 1, loss=nn.cross_entropy)
    explanation = bp.explain(loss)
    explanation.save(tmp_path / "steps.html")
    explanation.steps[-1].gradient[...] = 9
    assert bp.draw(loss).source == before[0]
    for parameter, grad in zip(model.parameters(), before[1], strict=True):
        np.testing.assert_array_equal(parameter.grad, grad)
