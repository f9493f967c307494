"""What is compared with what, and the target: how many times as fast as the best peer."""

from typing import NamedTuple

from benchmarks.workloads import DIGITS, MNIST, OPERATIONS, WIDE, XOR, Network

# Each peer's module, and the prefix of its functions there.
PEERS = {
    "PyTorch": "pytorch.",
    "JAX": "jax_jit.",
    "autograd": "hips.",
    "MyGrad": "others.mygrad_",
    "micrograd": "others.micrograd_",
    "CasADi": "others.casadi_",
    "scikit-learn": "others.sklearn_",
    "by hand in NumPy": "others.numpy_",
    "its matmuls": "others.matmuls_",
}


class Row(NamedTuple):
    """One line of the table. A `first` row times one call, in a new process, before any other."""

    name: str
    workload: str
    args: tuple
    mode: str
    peers: tuple[str, ...] = ()
    target: float | None = None
    first: bool = False
    tolerance: float = 1e-4


def _training():
    yield Row("scalar", "scalar", (100,), "eager", ("micrograd",), 5)
    yield Row("scalar, batch 1", "scalar", (1,), "eager", ("micrograd",), 2.5)
    yield Row("xor", "train", (XOR,), "eager", ("PyTorch", "autograd", "MyGrad"), 2)
    yield Row("digits", "train", (DIGITS,), "eager", ("PyTorch",), 2)
    yield Row("xor", "train", (XOR,), "eager", ("by hand in NumPy",))
    yield Row("digits", "train", (DIGITS,), "eager", ("by hand in NumPy",))
    yield Row("mnist", "train", (MNIST,), "eager", ("PyTorch",), 0.5)
    yield Row("wide", "train", (WIDE,), "eager", ("PyTorch",), 0.5)
    yield Row("xor", "train", (XOR,), "jit", ("JAX",), 4)
    yield Row("xor", "train", (XOR,), "repeat", ("JAX",), 4)
    yield Row("digits", "train", (DIGITS,), "jit", ("JAX",), 3)
    yield Row("mnist", "train", (MNIST,), "jit", ("JAX", "PyTorch"), 2)
    yield Row("wide", "train", (WIDE,), "jit", ("JAX", "PyTorch"), 1)
    yield Row("wide", "train", (WIDE,), "jit", ("its matmuls",), 0.8)
    yield Row("scalar", "scalar", (100,), "jit", ("CasADi",), 2)
    yield Row("scalar, first call", "scalar", (100,), "jit", ("CasADi",), 1, first=True)
    yield Row("digits, first call", "train", (DIGITS,), "jit", ("JAX",), 2, first=True)
    peers = ("PyTorch", "scikit-learn")
    yield Row("fit, 8 epochs of MNIST", "fit", (), "jit", peers, 2, first=True, tolerance=0.005)
    yield Row("CNN step", "cnn", (), "jit", ("PyTorch",), 1 / 1.5)


def _science():
    sizes = {"curve_fit": (100, 100_000), "gaussian_process": (20, 500), "ode_fit": (40, 1000)}
    for mode, peer in (("eager", "autograd"), ("jit", "JAX")):
        for problem, (small, large) in sizes.items():
            for derivative in ("grad", "jacobian", "hessian"):
                for size in (small, large):
                    name = f"{problem.replace('_', ' ')}, {size:,}: {derivative}"
                    args = (problem, derivative, size)
                    yield Row(name, "science", args, mode, (peer,), 2 if size == small else 1)


def _other_sizes():
    for network in [
        Network((37, 53, 7), 1),
        Network((37, 53, 7), 19, "float64"),
        Network((784, 128, 10), 32),
        Network((301, 211, 97, 13), 101),
        Network((301, 211, 97, 13), 101, "float64"),
    ]:
        name = f"{'-'.join(map(str, network.sizes))}, batch {network.batch}, {network.dtype}"
        yield Row(name, "train", (network,), "eager", ("PyTorch",))
        yield Row(name, "train", (network,), "jit", ("JAX", "PyTorch"))
    yield Row("CNN step", "cnn", (), "eager", ("PyTorch",))
    yield Row("RNN, 200 steps: grad", "rnn", (200,), "jit", ("JAX",))


def _other_features():
    for name in OPERATIONS:
        for size in (11, 700):
            for mode, peer in (("eager", "autograd"), ("jit", "JAX")):
                yield Row(f"{name}, {size}×{size}: grad", "operation", (name, size), mode, (peer,))
    for size in (11, 150):
        yield Row(f"vmap of grad, {size} examples", "per_example", (size,), "jit", ("JAX",))
    for name, network in (("digits", DIGITS), ("wide", WIDE)):
        yield Row(f"save and load, {name}", "checkpoint", (network,), "eager", ("PyTorch",))
    for size in (5, 1000):
        yield Row(f"check_gradient, {size}×{size}", "check", (size,), "eager", ("PyTorch",))


def _growth():
    for length in (100_000, 1_000_000):
        yield Row(f"chain of {length:,} scalars", "chain", (length,), "eager")
    for length in (2_000, 20_000):
        yield Row(f"reading {length:,} elements", "element_reads", (length,), "eager")
    for size in (100, 1000):
        args = ("ode_fit", "grad", size)
        yield Row(f"ode fit, {size:,}: first call", "science", args, "jit", first=True)
        yield Row(f"RNN, {size:,} steps: first call", "rnn", (size,), "jit", first=True)
    for how in ("draw", "explain"):
        for batch, nodes in ((1, "1,000"), (150, "100,000")):
            yield Row(f"{how}, {nodes} nodes", "picture", (how, batch), "eager")


TABLES = {
    "Training": list(_training()),
    "Derivatives of NumPy code": list(_science()),
    "Other networks": list(_other_sizes()),
    "Other features": list(_other_features()),
    "Growth": list(_growth()),
}
