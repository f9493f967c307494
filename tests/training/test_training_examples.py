"""The training examples do what they say."""

import runpy
from pathlib import Path

import numpy as np
import pytest
from sklearn.datasets import load_digits

EXAMPLES = Path(__file__).parents[2] / "examples"


def example(name):
    return runpy.run_path(str(EXAMPLES / f"{name}.py"))


def test_digits():
    assert example("digits")["main"]() >= 0.96


def test_two_moons(tmp_path):
    assert example("two_moons")["main"](tmp_path) >= 0.97
    assert (tmp_path / "two_moons.png").read_bytes().startswith(b"\x89PNG")


def test_mnist_on_enlarged_small_digits(tmp_path, capsys):
    digits = load_digits()
    x = np.pad(np.kron(digits.images * 15, np.ones((3, 3))), [(0, 0), (2, 2), (2, 2)])
    x, y = x.astype(np.uint8), digits.target.astype(np.uint8)
    np.savez(tmp_path / "m.npz", x_train=x[200:], y_train=y[200:], x_test=x[:200], y_test=y[:200])
    example("mnist")["main"]([str(tmp_path / "m.npz"), "--epochs", "3"])
    lines = capsys.readouterr().out.splitlines()
    scores = [float(line.split()[-1].rstrip("%")) for line in lines if "accuracy" in line]
    assert len(scores) == 2 and min(scores) > 80
    assert sum(line.endswith("compiled)") for line in lines) == 2


@pytest.mark.parametrize("arguments", [[], ["absent.npz"], [__file__]])
def test_mnist_says_where_to_get_the_file(arguments):
    with pytest.raises(SystemExit, match=r"https://.*mnist\.npz"):
        example("mnist")["main"](arguments)


def test_the_character_model_looks_back_and_never_ahead():
    names, rng = example("char_model"), np.random.default_rng(0)
    text = "".join(rng.choice(["a--A ", "b--B "], 500))
    model, alphabet = names["train"](text, rng, windows=1280, epochs=5)
    for prompt, answer in {"a--A b--": "B", "b--B b--B a--": "A"}.items():
        assert names["continued"](model, alphabet, prompt, 1, rng, 0) == prompt + answer
    first, second = model(np.array([[0, 1, 2, 3], [0, 1, 2, 4]])).data
    np.testing.assert_allclose(first[:3], second[:3], atol=1e-5)


def test_dask_gradients_equal_those_of_one_process():
    assert example("dask_gradients")["main"](steps=5) < 1e-12
