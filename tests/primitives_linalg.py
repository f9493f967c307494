"""Example operands for the linear algebra primitives, which test_primitives.py checks."""

import numpy as np

from tinygrad_bp.testing.strategies import generic


def example(*shapes, diagonal=0, constants=(), **params):
    """Generic operands of these shapes. `diagonal` keeps the first well clear of singular."""

    def make(rng):
        first, *rest = (generic(rng, shape) for shape in shapes)
        if diagonal:
            first = first + diagonal * np.eye(*first.shape[-2:])
        return [first, *rest, *constants], params

    return make


EXAMPLES = {
    "solve": [example((3, 3), (2, 3, 2), diagonal=7), example((2, 2, 2), (2, 1), diagonal=7)],
    "inv": [example((2, 3, 3), diagonal=7)],
    "pinv": [example(shape, diagonal=7, constants=[1e-15]) for shape in [(3, 2), (2, 2, 3)]],
    "slogdet": [example((2, 3, 3), diagonal=-7)],
    "det": [example((2, 3, 3))],
    "cofactor": [example((4, 4))],
    "cofactor_change": [example((4, 4), (2, 4, 4))],
    "norm": [example((2, 3), p=p) for p in (2, 3, 0.5, -1)],
    "convolve": [
        example((2, 5), (3,), start=start, length=length)
        for start, length in [(0, 7), (1, 5), (2, 3)]
    ],
    "cholesky": [example((2, 3, 3), diagonal=7)],
    "eigh": [example((3, 3), lower=True), example((2, 2, 2), lower=False)],
    "svd": [example((3, 2)), example((2, 2, 3))],
    "qr": [example((2, 3, 2), diagonal=7)],
}
