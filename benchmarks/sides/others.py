"""The peers that take part in a workload or two. Each is imported only when it is used."""

import warnings
from itertools import pairwise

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
