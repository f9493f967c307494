"""Part 4: the same training step, run eagerly and compiled."""

from collections.abc import Callable
from time import perf_counter

import numpy as np

import tinygrad_bp as bp
from tinygrad_bp import Value, nn, optim
from tinygrad_bp.demo.networks import sigmoid_network
from tinygrad_bp.demo.text import heading, needs, say, table
from tinygrad_bp.tutorials import xor
from tinygrad_bp.tutorials.textbook import Array
from tinygrad_bp.tutorials.xor import INPUTS, TARGETS


def _training_step(model: nn.MLP) -> Callable[[Array, Array], Value]:
    optimizer = optim.SGD(model.parameters(), lr=xor.RATE)

    def step(x: Array, y: Array) -> Value:
        optimizer.zero_grad()
        loss: Value = nn.squared_error(model(x), y)
        loss.backward()
        optimizer.step()
        return loss

    return step


def show(seed: int, iterations: int) -> None:
    """Time XOR's training both ways, and compare the weights that they end with."""
    heading("4. The same training, compiled")
    weights = xor.initial_weights(seed)
    eager_model, compiled_model = sigmoid_network(weights), sigmoid_network(weights)

    step, began = _training_step(eager_model), perf_counter()
    for _ in range(iterations):
        eager_loss = step(INPUTS, TARGETS)
    eager_time = perf_counter() - began

    compiled, began = bp.jit(_training_step(compiled_model)), perf_counter()
    compiled(INPUTS, TARGETS)
    compile_time = perf_counter() - began
    for layer, w in zip(compiled_model.layers, weights, strict=True):
        layer.weight.data = w  # Undoes the step that compiling took.
    began = perf_counter()
    compiled_loss = compiled.repeat(iterations, INPUTS, TARGETS)
    compiled_time = perf_counter() - began

    form = "native code" if compiled.native else "NumPy source"
    say(
        "An eager step builds a graph and walks back through it every time. bp.jit traces the "
        f"step once and turns it into {form}. For {iterations:,} iterations of XOR on this machine:"
    )
    rows = [
        ["eager", f"{eager_time * 1e3:,.1f} ms", f"{eager_loss:.9f}"],
        [f"compiled, as {form}", f"{compiled_time * 1e3:,.1f} ms", f"{compiled_loss:.9f}"],
        ["compiling, once", f"{compile_time * 1e3:,.1f} ms", ""],
    ]
    table(["", "time", "last error E"], rows, "<>>")
    pairs = zip(eager_model.parameters(), compiled_model.parameters(), strict=True)
    gap = max(np.max(abs(one.data - other.data)) for one, other in pairs)
    say(
        f"Compiled, it ran at {eager_time / compiled_time:,.1f} times the eager speed, or "
        f"{eager_time / (compiled_time + compile_time):,.1f} times with compiling counted. The "
        f"final weights differ by at most {gap:.1e}."
    )
    if not compiled.native:
        say(f"Skipped: native code, which is much faster. It needs {needs('fast')}.")
