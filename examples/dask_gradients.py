"""Data-parallel training: Dask workers each find the gradient on their own rows.

python examples/dask_gradients.py

The workers' gradients, weighted by their rows, add up to the gradient on all the rows, so the run
equals the same run in one process. The cluster listens on loopback only.
"""

import numpy as np

from tinygrad_bp import nn, optim


def gradients(model, shard):
    """The gradient of the mean loss on these rows, for each parameter."""
    x, y = shard
    model.zero_grad()
    nn.cross_entropy(model(x), y).backward()
    return [parameter.grad for parameter in model.parameters()]


def build():
    return nn.MLP(8, [32, 3], activation="tanh", rng=0)


def gradients_at(state, shard):
    """What a worker runs. It builds its own model, since tasks may share a process."""
    model = build()
    model.load_state_dict(state)
    return gradients(model, shard)


def train(find_gradients, steps):
    model = build()
    opt = optim.SGD(model.parameters(), lr=0.1, momentum=0.9)
    for _ in range(steps):
        for parameter, gradient in zip(model.parameters(), find_gradients(model), strict=True):
            parameter.grad = gradient
        opt.step()
    return model


def main(steps=20):
    from dask.distributed import Client, LocalCluster

    rng = np.random.default_rng(0)
    x = rng.normal(size=(3001, 8))
    y = np.argmax(x[:, :3] * x[:, 3:6], axis=1)
    shards = [(x[rows], y[rows]) for rows in np.split(np.arange(len(x)), [500, 1700])]
    shares = [len(labels) / len(y) for _, labels in shards]

    # Even with no dashboard the scheduler serves status pages: keep those on loopback too.
    cluster = LocalCluster(
        n_workers=2,
        threads_per_worker=1,
        host="127.0.0.1",
        dashboard_address=None,
        scheduler_kwargs={"dashboard_address": "127.0.0.1:0"},
    )
    with cluster, Client(cluster) as client:
        remote = client.scatter(shards)  # The data travels once; each step sends only the weights.

        def in_parallel(model):
            state = model.state_dict()
            parts = client.gather([client.submit(gradients_at, state, shard) for shard in remote])
            return [np.average(each, axis=0, weights=shares) for each in zip(*parts, strict=True)]

        parallel = train(in_parallel, steps)
    alone = train(lambda model: gradients(model, (x, y)), steps)

    pairs = zip(parallel.parameters(), alone.parameters(), strict=True)
    difference = max(np.abs(p.data - q.data).max() for p, q in pairs)
    for name, model in {
        "At the start": build(),
        "On Dask": parallel,
        "In one process": alone,
    }.items():
        print(f"{name:15} loss {nn.cross_entropy(model(x), y):.12f}")
    print(f"After {steps} steps the weights differ by at most {difference:.1e}.")
    return difference


if __name__ == "__main__":
    main()
