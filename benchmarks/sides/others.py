"""The peers that take part in a workload or two. Each is imported only when it is used."""

import warnings
from itertools import count, pairwise

import numpy as np

from benchmarks import workloads
from benchmarks.workloads import Case, first_losses


def mygrad_train(network):
    import mygrad
    from mygrad.nnet.activations import sigmoid

    x, y, layers = network.numbers()
    first, second = (mygrad.tensor(weight) for (weight,) in layers)

    def step():
        loss = mygrad.sum((sigmoid(sigmoid(x @ first) @ second) - y) ** 2) / 2
        loss.backward()
        first.data -= first.grad
        second.data -= second.grad
        return loss

    return Case(step, first_losses(step))


def numpy_train(network):
    """Two layers with derivatives worked out by hand: what eager code costs with no graph."""
    x, y, layers = network.numbers()
    step = _by_hand_xor(x, y, layers) if network.is_xor else _by_hand_adam(x, y, layers)
    return Case(step, first_losses(step))


def _by_hand_xor(x, y, layers):
    (first,), (second,) = layers

    def step():
        hidden = 1 / (1 + np.exp(-(x @ first)))
        out = 1 / (1 + np.exp(-(hidden @ second)))
        error = out - y
        delta = error * out * (1 - out)
        first[...] -= x.T @ (delta @ second.T * hidden * (1 - hidden))
        second[...] -= hidden.T @ delta
        return (error**2).sum() / 2

    return step


def _by_hand_adam(x, y, layers):
    w1, b1, w2, b2 = parameters = [*layers[0], *layers[1]]
    state = [(p, np.zeros_like(p), np.zeros_like(p)) for p in parameters]
    rows, steps = np.arange(len(x)), count(1)

    def step():
        hidden = np.maximum(x @ w1 + b1, 0)
        logits = hidden @ w2 + b2
        delta = np.exp(logits - logits.max(1, keepdims=True))
        delta /= delta.sum(1, keepdims=True)
        loss = -np.log(delta[rows, y]).mean()
        delta[rows, y] -= 1
        delta /= len(x)
        back, t = delta @ w2.T * (hidden > 0), next(steps)
        grads = x.T @ back, back.sum(0), hidden.T @ delta, delta.sum(0)
        for (p, mean, square), g in zip(state, grads, strict=True):
            mean += 0.1 * (g - mean)
            square += 0.001 * (g * g - square)
            p -= 1e-3 / (1 - 0.9**t) * mean / (np.sqrt(square / (1 - 0.999**t)) + 1e-8)
        return loss

    return step


def micrograd_scalar(batch):
    from micrograd.engine import Value

    return workloads.scalar_case(Value, batch)


def casadi_scalar(batch):
    import casadi

    points, classes, numbers = workloads.scalar_network(batch)
    flat = casadi.DM([w for layer in numbers for row in layer for w in row])
    built = []

    def run():
        if not built:  # The first call builds the function, as ours compiles it.
            symbols = casadi.SX.sym("w", flat.numel())
            supply = iter(casadi.vertsplit(symbols))
            layers = [[[next(supply) for _ in row] for row in layer] for layer in numbers]
            loss = workloads.hinge_loss(layers, points, classes, lambda x: casadi.fmax(x, 0))
            built.append(casadi.Function("step", [symbols], [loss, casadi.gradient(loss, symbols)]))
        return built[0](flat)

    return Case(run, lambda: np.vstack([x.full() for x in run()]).ravel())


def sklearn_fit():
    from sklearn.neural_network import MLPClassifier

    warnings.simplefilter("ignore")  # That 8 epochs have not converged.
    x, y, test_x, test_y = workloads.mnist()
    model = MLPClassifier([128], alpha=0, batch_size=64, max_iter=8, random_state=0)
    return Case(lambda: model.fit(x, y), lambda: model.score(test_x, test_y))


def matmuls_train(network):
    """Only the matrix products of a training step, through NumPy's BLAS."""
    rng = np.random.default_rng(0)
    weights = [rng.random(shape, np.float32) for shape in pairwise(network.sizes)]
    values = [rng.random((network.batch, n), np.float32) for n in network.sizes]
    products = []
    for i, weight in enumerate(weights):
        products += [(values[i], weight), (values[i].T, values[i + 1])]
        products += [(values[i + 1], weight.T)] * (i > 0)
    outs = [a @ b for a, b in products]
    return Case(lambda: [np.matmul(*p, out=o) for p, o in zip(products, outs, strict=True)], None)
