from html.parser import HTMLParser

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from pictured import AWKWARD_LABELS, Rendered

import tinygrad_bp as bp
from tinygrad_bp import Value, nn

letters = st.characters(categories=["L", "N", "P", "S"])
labels = st.lists(
    st.sampled_from([*AWKWARD_LABELS, *"\\&<>\"';#"]) | letters, min_size=1, max_size=2
)


class Page(HTMLParser):
    def __init__(self, markup):
        super().__init__()
        self.tags, self.text = [], ""
        self.feed(markup)

    def handle_starttag(self, tag, attributes):
        self.tags.append(tag)

    def handle_data(self, data):
        self.text += data


def check(label):
    loss = np.sin(Value(2.0, label=label))
    picture = Rendered(bp.draw(loss, edges=True))
    assert picture.nodes[0].texts[0] == label
    assert f"= sin({label})" in picture.nodes[1].text

    explanation = bp.explain(loss)
    view = Page(explanation._repr_html_())
    assert f"cos({label})" in str(explanation)
    assert f"cos({label})" in view.text
    assert view.tags == Page(bp.explain(np.sin(Value(2.0)))._repr_html_()).tags


@pytest.mark.parametrize("label", AWKWARD_LABELS)
def test_awkward_labels(label):
    check(label)


@given(labels.map("".join))
def test_any_label(label):
    check(label)


@given(st.text(st.characters(), max_size=200))
def test_no_text_breaks_the_picture(label):
    assert len(Rendered(bp.draw(Value(1.0, label=label) * 2)).nodes) == 2


def test_control_characters_are_spelt_out_and_long_labels_are_cut():
    loss = Value(1.0, label="a\0b\n\ud800") + Value(1.0, label="x" * 20_000)
    names = [node.texts[0] for node in Rendered(bp.draw(loss)).nodes]
    assert set(names) == {r"a\x00b\n\ud800", "x" * 79 + "…", "loss"}


@pytest.mark.parametrize("name", ["<lambda>", "a&lt;b\\"])
def test_names_of_ops_layers_and_activations(name):
    op = bp.primitive(lambda x: x, lambda g, out, x: g, name=name)
    model = type(name, (nn.Sequential,), {})(nn.Linear(2, 2, rng=0), op)
    out = model(np.ones(2))
    assert f"= {name}(" in Rendered(bp.draw(out)).node("result").text
    assert Rendered(bp.draw(out, fold=model)).node(name)
    assert any(name in node.text for node in Rendered(bp.draw_network(model)).nodes)
