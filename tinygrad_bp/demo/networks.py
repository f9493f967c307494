"""The tutorials' networks in the engine, which is told no derivative of theirs."""

from collections.abc import Iterator
from typing import Any

import tinygrad_bp as bp
from tinygrad_bp import Value, nn, optim
from tinygrad_bp.tutorials.textbook import Array, Layers, Step


def sigmoid_network(weights: Layers) -> nn.MLP:
    """An MLP with these weights, no biases, and a sigmoid after every layer."""
    widths = [w.shape[1] for w in weights]
    model = nn.MLP(len(weights[0]), widths, activation="sigmoid", output="sigmoid", bias=False)
    for number, (layer, w) in enumerate(zip(model.layers, weights, strict=True)):
        layer.weight.data, layer.weight.label = w, f"w{number}"
    return model


def labelled_pass(
    model: nn.MLP, inputs: Array, targets: Array
) -> tuple[Value, list[Value], list[Value]]:
    """The error E, and each layer's sums z and activations a, labelled for pictures and audits."""
    a: Any = inputs
    sums, activations = [], []
    for number, layer in enumerate(model.layers, start=1):
        z = a @ layer.weight
        a = bp.sigmoid(z)
        z.label, a.label = f"z{number}", f"a{number}"
        sums.append(z)
        activations.append(a)
    loss = nn.squared_error(a, targets)
    a.label, loss.label = "out", "E"
    return loss, sums, activations


def engine_steps(
    weights: Layers, inputs: Array, targets: Array, rate: float, momentum: float = 0.0
) -> Iterator[Step]:
    """What `textbook.steps` gives, but from `backward()` and `optim.SGD`."""
    model = sigmoid_network(weights)
    optimizer = optim.SGD(model.parameters(), lr=rate, momentum=momentum)
    while True:
        optimizer.zero_grad()
        loss, sums, activations = labelled_pass(model, inputs, targets)
        loss.backward()
        optimizer.step()
        old, weights = weights, [layer.weight.data.copy() for layer in model.layers]
        yield Step(
            activations=[inputs, *(a.data for a in activations)],
            deltas=[-z.grad for z in sums],
            changes=[after - before for before, after in zip(old, weights, strict=True)],
            new_weights=weights,
        )


def audit_deltas(weights: Layers, inputs: Array, targets: Array, deltas: Layers) -> Any:
    """`bp.audit`'s report on deltas that were derived by hand. A delta is −∂E/∂z."""
    loss, sums, _ = labelled_pass(sigmoid_network(weights), inputs, targets)
    return bp.audit(loss, {z.label: d for z, d in zip(sums, deltas, strict=True)}, factor=-1)
