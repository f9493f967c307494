"""Trains a 784-128-10 MLP and a small CNN on MNIST (LeCun, Cortes and Burges).

python examples/mnist.py mnist.npz [--model mlp] [--epochs 8]
"""

import argparse
import sys
from pathlib import Path

import numpy as np

import tinygrad_bp as bp
from tinygrad_bp import nn, optim

WHERE = """This example needs MNIST as Keras packs it (11 MB). Download
    https://storage.googleapis.com/tensorflow/tf-keras-datasets/mnist.npz
and run
    python examples/mnist.py mnist.npz"""


def build_mlp(rng=0):
    """784-128-10, for images of any shape with 784 pixels."""
    return nn.Sequential(nn.Flatten(), nn.MLP(784, [128, 10], dtype=np.float32, rng=rng))


def build_cnn(rng=0):
    """Two convolutions and a linear layer, for images of shape (batch, 1, 28, 28)."""
    common = {"dtype": np.float32, "rng": np.random.default_rng(rng)}
    return nn.Sequential(
        nn.Conv2d(1, 16, 5, **common),
        nn.MaxPool2d(2),
        bp.relu,  # The same result as before pooling, on a quarter of the elements.
        nn.Conv2d(16, 32, 5, **common),
        nn.MaxPool2d(2),
        bp.relu,
        nn.Flatten(),
        nn.Linear(32 * 4 * 4, 10, **common),
    )


MODELS = {"mlp": (build_mlp, 10), "cnn": (build_cnn, 3)}  # With their usual epochs.


def load_mnist(path):
    """(x_train, y_train), (x_test, y_test), with pixels from 0 to 1 and one channel."""
    with np.load(path) as file:
        return [
            (file[f"x_{part}"][:, None] / np.float32(255), file[f"y_{part}"])
            for part in ("train", "test")
        ]


def accuracy(model, x, y):
    """The share of images that get the right label."""
    with bp.no_grad():
        guesses = [model(x[i : i + 250]).data.argmax(axis=1) for i in range(0, len(x), 250)]
    return np.mean(np.concatenate(guesses) == y)


def train(model, x, y, epochs):
    """Adam, with a learning rate that falls in a straight line."""
    opt = optim.Adam(model.parameters(), lr=2e-3)

    def lower_rate(history):
        opt.lr = history.lr[0] * (1 - history.epochs / epochs)

    return bp.fit(
        model, x, y, nn.cross_entropy, opt, epochs=epochs, batch_size=64, callback=lower_rate, rng=0
    )


def main(arguments=None):
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("path", nargs="?", type=Path, help="mnist.npz")
    parser.add_argument("--model", choices=MODELS, help="default: both")
    parser.add_argument("--epochs", type=int, help="default: 10 for the MLP, 3 for the CNN")
    options = parser.parse_args(arguments)
    if not options.path:
        sys.exit(WHERE)
    try:
        training, test = load_mnist(options.path)
    except Exception as error:  # A missing, partial or foreign file fails in many ways.
        sys.exit(f"Cannot read {options.path}: {error}\n{WHERE}")

    for name in [options.model] if options.model else MODELS:
        build, epochs = MODELS[name]
        model = build()
        print(model)
        print(train(model, *training, options.epochs or epochs))
        print(f"{name} test accuracy: {accuracy(model, *test):.2%}\n")


if __name__ == "__main__":
    main()
