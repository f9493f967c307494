"""Each layer imports only from those before it, and other libraries load only when used."""

import ast
import subprocess
import sys
from importlib.metadata import packages_distributions
from importlib.util import resolve_name
from pathlib import Path

import pytest

import tinygrad_bp as bp

PACKAGE = Path(bp.__file__).parent
LAYERS = [
    {"errors", "tree", "collector"},
    {"ops"},
    {"engine"},
    {"functions"},
    {"program"},
    {"transforms"},
    {"compiler"},
    {"nn", "optim", "training"},
    {"visual", "checks", "testing"},
    {"__init__"},
    {"tutorials"},
    {"demo"},
    {"__main__"},
]
RANKS = {name: rank for rank, names in enumerate(LAYERS) for name in names}
PEERS = {"autograd", "casadi", "jax", "micrograd", "mygrad", "tensorflow", "tinygrad", "torch"}


def imports(path):
    """The dotted name of all that the file imports, wherever in the file it does so."""
    package = ".".join(path.parent.parts[len(PACKAGE.parent.parts) :])
    for node in ast.walk(ast.parse(path.read_text("utf-8"))):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            module = resolve_name("." * node.level + (node.module or ""), package)
            yield from (f"{module}.{alias.name}" for alias in node.names)


def layer_of(path):
    return path.relative_to(PACKAGE).parts[0].removesuffix(".py")


def layers_used(path):
    for library, name, *_ in (f"{name}.".split(".") for name in imports(path)):
        if library == "tinygrad_bp":
            yield name if name in RANKS else "__init__"


def files(*layers):
    return [path for path in PACKAGE.rglob("*.py") if not layers or layer_of(path) in layers]


def test_every_module_has_a_layer():
    assert {layer_of(path) for path in files()} == set(RANKS)


@pytest.mark.parametrize("layer", sorted(RANKS))
def test_a_layer_imports_none_that_comes_after_it(layer):
    upward = [
        (path.name, used)
        for path in files(layer)
        for used in layers_used(path)
        if RANKS[used] > RANKS[layer]
    ]
    assert not upward


def test_the_tutorials_share_no_code_with_the_engine():
    assert {used for path in files("tutorials") for used in layers_used(path)} == {"tutorials"}


def test_no_other_autodiff_library_is_imported():
    paths = [*files(), *Path(__file__).parent.rglob("*.py")]
    used = {name.split(".")[0] for path in paths for name in imports(path)}
    assert "numpy" in used
    assert not used & PEERS


@pytest.mark.parametrize(
    "program",
    [
        "import tinygrad_bp as bp; bp.grad(bp.sigmoid)(0.0)",
        "from tinygrad_bp import *",
        "import tinygrad_bp.demo",
    ],
)
def test_importing_loads_no_library_but_numpy(program):
    script = f"import sys; old = set(sys.modules); {program}; print(*set(sys.modules) - old)"
    modules = subprocess.check_output([sys.executable, "-c", script], text=True).split()
    libraries = {name.split(".")[0] for name in modules} & set(packages_distributions())
    assert libraries - {"tinygrad_bp"} == {"numpy"}
