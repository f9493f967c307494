"""An MLP separates two half circles. Draws its decision boundary and its learning curves.

python examples/two_moons.py [FOLDER]
"""

import sys
from pathlib import Path

import numpy as np
from matplotlib import pyplot

import tinygrad_bp as bp
from tinygrad_bp import nn, optim


def moons(count, rng, noise=0.15):
    """Points near two interlocking half circles, and whether each belongs to the lower one."""
    angle, lower = rng.uniform(0, np.pi, count), rng.random(count) < 0.5
    arc = np.stack([np.cos(angle), np.sin(angle)], axis=1)
    return np.where(lower[:, None], [1, 0.5] - arc, arc) + rng.normal(0, noise, (count, 2)), lower


def draw_boundary(ax, model, x, y):
    grid = np.stack(np.meshgrid(np.linspace(-1.6, 2.6, 300), np.linspace(-1.1, 1.6, 200)))
    with bp.no_grad():
        chance = bp.sigmoid(model(np.moveaxis(grid, 0, -1))).data[..., 0]
    shading = ax.contourf(*grid, chance, np.linspace(0, 1, 11), cmap="RdBu", alpha=0.45)
    ax.contour(*grid, chance, [0.5], colors="black")
    ax.scatter(*x[~y].T, s=14, color="firebrick", marker="^")
    ax.scatter(*x[y].T, s=14, color="navy")
    ax.figure.colorbar(shading, label="probability of the lower moon")


def main(folder="output"):
    rng = np.random.default_rng(0)
    (x, y), (x_test, y_test) = moons(500, rng), moons(500, rng)
    model = nn.MLP(2, [16, 16, 1], activation="tanh", rng=rng)
    opt = optim.Adam(model.parameters(), lr=0.005)
    history = bp.fit(
        model, x, y, nn.binary_cross_entropy, opt, epochs=200, validation=0.2, patience=20, rng=rng
    )
    accuracy = np.mean((model(x_test).data[:, 0] > 0) == y_test)

    figure, (left, right) = pyplot.subplots(1, 2, figsize=(11, 4), layout="constrained")
    draw_boundary(left, model, x_test, y_test)
    left.set_title(f"New points: {accuracy:.1%} right")
    history.plot(ax=right)
    path = Path(folder, "two_moons.png")
    path.parent.mkdir(parents=True, exist_ok=True)
    figure.savefig(path, dpi=130)
    pyplot.close(figure)
    print(f"{history}\nAccuracy on new points: {accuracy:.1%}. The picture is {path}.")
    return accuracy


if __name__ == "__main__":
    main(*sys.argv[1:2])
