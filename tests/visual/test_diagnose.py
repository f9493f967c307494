import numpy as np
import pytest
from pictured import classifier

import tinygrad_bp as bp
from tinygrad_bp import Value, errors, nn

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")


def origin(loss):
    fault = bp.diagnose(loss).fault
    return fault.phase, fault.op, fault.element, fault.inputs


def test_a_forward_nan_is_traced_to_its_op_element_and_inputs():
    x = Value([[1.0, 2.0], [-3.0, 4.0]], label="x")
    loss = np.tanh(np.log(x) @ np.ones((2, 2))).mean()
    assert origin(loss) == ("forward", "log", (1, 0), (-3.0,))
    for part in ("NaN was first made by log", "[1, 0]", "x = -3", "trace_lines"):
        assert part in str(bp.diagnose(loss))


def test_an_infinity_is_reported_before_the_nan_that_it_becomes():
    weights = np.exp(Value([1.0, 1000.0]))
    report = bp.diagnose(np.sum(weights / weights.sum()))
    assert [(x.op, str(x.value)) for x in report.faults] == [("exp", "inf"), ("divide", "nan")]


def test_the_line_is_named_when_lines_are_traced():
    with bp.trace_lines():
        share = Value(0.0) / Value(0.0)
        loss = share * 2
    line = bp.diagnose(loss).fault.line
    assert line.startswith("test_diagnose.py:")
    assert line.endswith("share = Value(0.0) / Value(0.0)")


@pytest.mark.parametrize(
    "pick",
    [
        lambda y: np.where([False, True, True], y, 0),
        lambda y: y[1:],
        lambda y: y[[1, 2]],
        lambda y: np.stack([y[1], y[2]]),
        lambda y: np.concatenate([y, y])[4:],
    ],
)
def test_a_discarded_nan_is_not_blamed(pick):
    assert origin(pick(np.log(Value([-1.0, 2.0, -3.0]))).sum()) == ("forward", "log", (2,), (-3.0,))
    report = bp.diagnose(pick(np.log(Value([-1.0, 2.0, 3.0]))).sum())
    assert (report.fault, report.harmless.op) == (None, "log")


def test_an_earlier_harmless_nan_does_not_hide_the_real_one():
    x = Value([-1.0, 1.0])
    assert origin(np.sqrt(np.where(x > 0, np.log(x), 0) - 2).sum())[1] == "sqrt"


def test_bad_data_and_bad_parameters_are_named():
    model, x, _ = classifier()
    x[3, 1] = np.nan
    report = str(bp.diagnose(model(x).sum(), names={"x": x}))
    assert "NaN came in with a constant operand of matmul" in report
    assert "element    [3, 0]" in report
    model.layers[1].bias.data[2] = np.inf
    assert "layers.1.bias[2] is already inf" in str(bp.diagnose(model(np.ones(4)).sum()))


def test_a_backward_infinity_is_traced_through_broadcasting():
    x = Value([1.0, 2.0])
    loss = np.sqrt(x - np.array([[0.0, 0.0], [0.0, 2.0]])).sum()
    assert origin(loss) == ("backward", "sqrt", (1, 1), (0.0,))
    assert origin(Value(0.0) ** 0.5) == ("backward", "power", (), (0.0, 0.5))


def test_an_overflow_that_spoils_only_the_gradient_is_shown_with_its_effect():
    report = bp.diagnose(1 / (1 + np.exp(Value(1000.0))))
    assert [(x.phase, x.op) for x in report.faults] == [("forward", "exp"), ("backward", "exp")]


def test_a_backward_infinity_that_is_discarded_is_no_fault():
    assert bp.diagnose(np.sqrt(bp.relu(Value([-1.0, 4.0]))).sum()).fault is None


def test_an_overflowing_sum_of_gradients():
    x = Value(0.0, label="x")
    assert "gradient of x came from adding up" in str(bp.diagnose(x * 1e308 + x * 1e308))


def test_gradient_size_by_layer():
    model, _, loss = classifier()
    report = bp.diagnose(loss)
    loss.backward()
    assert (report.fault, report.unreached) == (None, [])
    assert [(x.name, x.parameters, x.flag) for x in report.layers] == [
        ("layers.0", 40, ""),
        ("layers.1", 27, ""),
    ]
    for row, layer in zip(report.layers, model.layers, strict=True):
        grad = np.append(layer.weight.grad, layer.bias.grad)
        assert row.gradient_size == pytest.approx(np.sqrt(np.mean(grad**2)))
        assert row.largest_gradient == pytest.approx(np.abs(grad).max())


def test_vanishing_and_exploding_gradients_are_flagged():
    flags = [x.flag for x in bp.diagnose(classifier([4] * 12, "sigmoid")[2]).layers]
    assert (flags[0], flags[-1]) == ("vanishing", "")
    model, x, _ = classifier()
    model.layers[1].weight.data *= 1e6
    assert bp.diagnose(model(x).sum()).layers[0].flag == "exploding"


@pytest.mark.parametrize(("activation", "state"), [("relu", "dead"), ("tanh", "saturated")])
def test_units_that_are_flat_on_every_example_are_flagged(activation, state):
    model, x, loss = classifier(activation=activation)
    assert bp.diagnose(loss).stuck == []
    model.layers[0].bias.data[[2, 5]] = -100
    for loss in (model(x).sum(), sum(model(row).sum() for row in x)):
        expected = f"{activation} after layers.0: 2 of 8 units {state} on all 16 examples: [2, 5]"
        assert expected in str(bp.diagnose(loss))


def test_scalar_neurons_are_grouped_into_layers():
    loss = sum((Value(w) * 2).relu() for w in [-1.0] * 10 + [1.0] * 20)
    report = bp.diagnose(loss)
    assert [(x.units, x.total) for x in report.stuck] == [(tuple(range(10)), 30)]
    assert [x.parameters for x in report.layers] == [30]


def test_parameters_that_the_loss_does_not_reach():
    class Forgetful(nn.Module):
        def __init__(self):
            self.body, self.head = nn.Linear(2, 2, rng=0), nn.Linear(2, 1, bias=False, rng=0)

        def forward(self, x):
            return self.body(x)

    model, spare = Forgetful(), Value(1.0, label="spare")
    assert bp.diagnose(model(np.ones(2)).sum()).unreached == ["head.weight"]
    cut = model.head(model(np.ones(2)).detach()).sum()
    assert bp.diagnose(cut, [model, spare]).unreached == ["body.weight", "body.bias", "spare"]
    with pytest.raises(errors.InputError, match="Module"):
        bp.diagnose(cut, "model")
