import numpy as np
import pytest
from pictured import Rendered, two_two_one_model

import tinygrad_bp as bp
from tinygrad_bp import errors, nn


def texts(*arguments, **options):
    picture = Rendered(bp.draw_network(*arguments, **options))
    return {node.title: node.text for node in picture.nodes}


def test_the_worked_example_has_its_published_activations_and_deltas():
    with bp.no_grad():
        shown = texts(two_two_one_model(), [1, 1], 1, digits=7)
    assert [shown[f"unit{unit}"] for unit in ("1_0", "1_1", "2_0")] == [
        "0.6224593",
        "0.450166",
        "0.4643807",
    ]
    assert [shown[f"note{unit}"] for unit in ("1_0", "1_1", "2_0")] == [
        "δ 0.001878506",
        "δ -0.01319018",
        "δ 0.1332253",
    ]
    assert (shown["weight1_0_1"], shown["weight1_1_0"]) == ("-0.1", "0.1")
    assert shown["title1"] == "hidden 2 units, sigmoid"


def test_the_sign_of_a_weight_is_told_by_more_than_colour():
    source = bp.draw_network(two_two_one_model()).source
    assert (source.count("style=dashed"), source.count("style=solid")) == (3, 3)
    assert "δ" not in source


def test_a_wide_layer_is_cut_and_says_so():
    picture = Rendered(bp.draw_network(nn.MLP(784, [256, 10], rng=0), np.ones(784)))
    assert len(picture.edges) == 2 * 8 * 8
    assert {"776 more", "248 more", "2 more"} <= {node.text for node in picture.nodes}


def test_a_sequential_classifier_has_the_deltas_of_softmax():
    first, second = nn.Linear(2, 3, rng=0), nn.Linear(3, 2, rng=1)
    dropout = nn.Dropout(0.5, rng=0)
    shown = texts(nn.Sequential(first, np.tanh, dropout, second), [1, 2], 1, loss=nn.cross_entropy)
    odds = np.exp(np.tanh([1, 2] @ first.weight.data) @ second.weight.data)
    assert shown["note2_1"] == f"δ {1 - odds[1] / odds.sum():.4g} bias 0"
    assert dropout.draws.data == 0


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ((np.tanh,), "needs an MLP"),
        ((nn.Sequential(nn.Linear(2, 3), nn.Linear(2, 3)),), "fit together"),
        ((nn.Linear(2, 1), np.ones((4, 2))), "one example of 2 numbers"),
        ((nn.Linear(2, 1), None, 1), "no input"),
        ((nn.Linear(2, 1), [1, 1], [1, 1]), "targets of shape"),
    ],
)
def test_bad_input_is_refused(arguments, message):
    with pytest.raises(errors.Error, match=message):
        bp.draw_network(*arguments)
