"""JAX under jit, with donated buffers, data on the device, and `lax.scan` for loops."""

from functools import partial

import jax
import jax.numpy as jnp

from benchmarks import workloads
from benchmarks.workloads import Case, called, first_losses

jax.config.update("jax_enable_x64", True)


def _compiled(function, *args):
    function, args = jax.jit(function), jax.device_put(args)
    return called(lambda: function(*args).block_until_ready())


def _squared_error(layers, x, y):
    for (weight,) in layers:
        x = jax.nn.sigmoid(x @ weight)
    return jnp.sum((x - y) ** 2) / 2


def _cross_entropy(layers, x, y):
    for weight, bias in layers[:-1]:
        x = jax.nn.relu(x @ weight + bias)
    logs = jax.nn.log_softmax(x @ layers[-1][0] + layers[-1][1])
    return -jnp.mean(jnp.take_along_axis(logs, y[:, None], 1))


def _sgd(layers, x, y):
    loss, grads = jax.value_and_grad(_squared_error)(layers, x, y)
    return jax.tree.map(jnp.subtract, layers, grads), loss


def _adam(state, x, y):
    layers, means, squares, t = state
    loss, grads = jax.value_and_grad(_cross_entropy)(layers, x, y)
    means = jax.tree.map(lambda m, g: 0.9 * m + 0.1 * g, means, grads)
    squares = jax.tree.map(lambda v, g: 0.999 * v + 0.001 * g * g, squares, grads)

    def update(p, m, v):
        return p - 1e-3 / (1 - 0.9**t) * m / (jnp.sqrt(v / (1 - 0.999**t)) + 1e-8)

    return (jax.tree.map(update, layers, means, squares), means, squares, t + 1), loss


def train(network, repeats=0):
    x, y, layers = network.numbers()
    zeros = [jax.tree.map(lambda p: 0 * p, layers) for _ in range(2)]
    update, state = (_sgd, layers) if network.is_xor else (_adam, (layers, *zeros, x.dtype.type(1)))
    x, y, state = jax.device_put((x, y, state))

    def scanned(state, x, y):
        (state, loss), _ = jax.lax.scan(
            lambda carried, _: (update(carried[0], x, y), None), (state, 0.0), length=repeats
        )
        return state, loss

    compiled = jax.jit(scanned if repeats else update, donate_argnums=0)

    def step():
        nonlocal state
        state, loss = compiled(state, x, y)
        return loss.block_until_ready()

    return Case(step, lambda: step().item(), repeats) if repeats else Case(step, first_losses(step))


def _scanned_ode(scope):
    def simulate(parameters, times):
        def advance(state, step):
            slope = partial(scope["lotka_volterra"], parameters=parameters)
            k2 = slope(state + step / 2 * (k1 := slope(state)))
            k4 = slope(state + step * (k3 := slope(state + step / 2 * k2)))
            return (state + step / 6 * (k1 + 2 * k2 + 2 * k3 + k4),) * 2

        first = scope["POPULATIONS"]
        return jnp.vstack([first, jax.lax.scan(advance, first, jnp.diff(times))[1]])

    return simulate


def science(problem, derivative, size):
    function, *args = workloads.science(problem, derivative, size, jnp)
    if problem == "ode_fit":
        function.__globals__["simulate"] = _scanned_ode(function.__globals__)
    transform = {"grad": jax.grad, "jacobian": jax.jacfwd, "hessian": jax.hessian}[derivative]
    return _compiled(transform(function), *args)


def rnn(length):
    def loss(weight, inputs):
        state, _ = jax.lax.scan(
            lambda state, x: (jnp.tanh(state @ weight + x), None), jnp.tanh(inputs[0]), inputs[1:]
        )
        return jnp.sum(state**2)

    return _compiled(jax.grad(loss), *workloads.rnn(length)[1:])


def operation(name, size):
    return _compiled(jax.grad(partial(workloads.OPERATIONS[name], jnp)), workloads.matrix(size))


def per_example(size):
    function = jax.vmap(jax.grad(lambda w, x: jnp.sum(jnp.tanh(x @ w) ** 2)), in_axes=(None, 0))
    return _compiled(function, workloads.matrix(size) / size, workloads.matrix(size))
