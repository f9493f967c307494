"""Every derivative rule in ops.REGISTRY against finite differences, so that none goes unchecked.

An elementwise op needs no entry here: its operands and its domain are found by trying. Any other
op with rules needs examples, each a function `rng -> (operands, params)`.
"""

import inspect
from functools import partial
from itertools import product

import numpy as np
import pytest
from hypothesis import given, settings
from primitives_linalg import EXAMPLES as LINEAR_ALGEBRA

from tinygrad_bp.checks.replay import unbroadcast
from tinygrad_bp.engine import Value, apply, binary, unary
from tinygrad_bp.ops import ARRAYS, REGISTRY, WORDS, Namespace
from tinygrad_bp.testing import check_at, check_op
from tinygrad_bp.testing.strategies import generic, seeds

DOMAINS = (None, (0, None), (-1, 1), (0, 1), (1, None))
CONSTANTS = (False, 2)  # For the operands that have no rule: a mask, or a whole number.
# Every example is a whole check of many derivatives, so few are needed.
FEW = settings(max_examples=max(3, settings().max_examples // 8))


def example(*operands, **params):
    """An example whose tuples stand for generic arrays of that shape."""
    return lambda rng: ([generic(rng, x) if type(x) is tuple else x for x in operands], params)


def reductions():
    axes = [((0,), False), ((0, 2), True), ((1,), False), ((0, 1, 2), False)]
    return [example((2, 3, 2), axis=axis, keepdims=keepdims) for axis, keepdims in axes]


REPEATED, EVERY_OTHER = np.array([2, 0, 2]), slice(None, None, -2)
EXAMPLES = {
    "where": [
        example(np.array([[True], [False]]), (2, 3), (3,)),
        example(np.True_, (), ()),
        example(np.False_, (), ()),
    ],
    "cast": [example((2, 3), dtype=np.dtype(float))],
    "reshape": [example((2, 3), shape=(3, 1, 2)), example((), shape=(1,))],
    "transpose": [example((2, 3, 2), axes=(1, 2, 0))],
    "broadcast": [example((3, 1), shape=(2, 3, 2)), example((), shape=(2,))],
    "slice": [example((3, 4), key=(1, None, EVERY_OTHER)), example((3,), key=(-1,))],
    "unslice": [example((3,), (2, 3), keys=((0,), (EVERY_OTHER,)), shape=(3, 3))],
    "gather": [example((3, 2), REPEATED), example((3, 3), REPEATED, REPEATED[:, None])],
    "scatter": [example((3, 2), REPEATED, shape=(4, 2))],
    "concatenate": [example((2, 1), (2, 3), (2, 2), axis=1, bounds=(0, 1, 4, 6))],
    "sum": reductions(),
    "max": reductions(),
    "min": reductions(),
    "cumsum": [example((3, 2), axis=0), example((2, 3), axis=1)],
    "matmul": [example((2, 3), (3, 3)), example((2, 1, 2, 3), (2, 3, 1))],
} | LINEAR_ALGEBRA

DIFFERENTIABLE = [name for name, op in REGISTRY.items() if op.rules]
ELEMENTWISE = [n for n in DIFFERENTIABLE if REGISTRY[n].kind == "elementwise" and n not in EXAMPLES]
OTHERS = [name for name in DIFFERENTIABLE if name not in ELEMENTWISE]


def operands_and_domains(op):
    """A function from an elementwise op's floats to all its operands, and the widest domains."""
    rule = next(filter(None, op.rules))
    parameters = list(inspect.signature(rule).parameters.values())[3:]
    tracked = [op.differentiates(i) for i, p in enumerate(parameters) if p.default is p.empty]

    def operands(constant, *floats):
        if op.name == "alias":  # Its second operand is the first one's numbers.
            return *floats, floats[0].data if isinstance(floats[0], Value) else floats[0]
        remaining = iter(floats)
        return [next(remaining) if has_rule else constant for has_rule in tracked]

    rng = np.random.default_rng(0)
    for constant, domains in product(CONSTANTS[::-1], product(DOMAINS, repeat=sum(tracked))):
        sample = operands(constant, *(generic(rng, (100,), domain) for domain in domains))
        with np.errstate(all="ignore"):
            out = op.forward(*sample)
            pulled = op.pull(tracked.index(True), ARRAYS, np.ones_like(out), out, sample, {})
        if np.isfinite(out).all() and np.isfinite(pulled).all():
            return partial(operands, constant), list(domains)
    raise AssertionError(f"{op.name} is not finite on any of DOMAINS. Add one, or an example.")


def on_floats(op, count):
    """The op as operators call it, with the short cut for Python floats."""
    return {1: unary, 2: binary}.get(count, lambda op: partial(apply, op))(op)


def assert_passes(function, *inputs):
    report = check_at(function, *inputs, order=2)
    assert report.verdict == "pass", report


@pytest.mark.parametrize("name", ELEMENTWISE)
def test_elementwise_rule_on_tensors(name):
    operands, domains = operands_and_domains(REGISTRY[name])
    some = settings(max_examples=max(8, settings().max_examples // 3))
    check_op(lambda *xs: apply(REGISTRY[name], *operands(*xs)), None, domains, 2, settings=some)


@pytest.mark.parametrize("name", ELEMENTWISE)
def test_elementwise_rule_on_floats(name):
    op = REGISTRY[name]
    operands, domains = operands_and_domains(op)

    def function(*xs):
        given = operands(*xs)
        return on_floats(op, len(given))(*given)

    rng = np.random.default_rng(0)
    for _ in range(2 * FEW.max_examples):
        xs = [float(generic(rng, (), domain)) for domain in domains]
        assert_passes(function, *xs)
        if op.scalar:
            expected = op.forward(*map(np.atleast_1d, operands(*xs)))
            assert op.scalar(*operands(*xs)) == pytest.approx(expected.item(), rel=1e-12)
    # A plain number on one side, as in x**2, may take another branch of a rule.
    for number in (2, 3, 0.5) if len(domains) == 2 else ():
        for x in (np.array(0.7), np.array([0.7, 1.3])):
            assert_passes(lambda x, number=number: function(x, number), x)
            assert_passes(lambda x, number=number: function(number, x), x)


@pytest.mark.parametrize("name", OTHERS)
@FEW
@given(seed=seeds)
def test_rule_on_examples(name, seed):
    assert EXAMPLES.get(name), f"{name} has derivative rules, but no example operands."
    op, checked = REGISTRY[name], set()
    for make in EXAMPLES[name]:
        operands, params = make(np.random.default_rng(seed))
        floats = [i for i, x in enumerate(operands) if is_tracked(op, i, x)]
        checked.update(floats)

        def function(*xs, operands=operands, params=params, floats=floats):
            given = dict(enumerate(operands)) | dict(zip(floats, xs, strict=True))
            return apply(op, *given.values(), **params)

        assert_passes(function, *(operands[i] for i in floats))
    assert checked >= {i for i, rule in enumerate(op.rules) if rule}, "A rule is never used."


@pytest.mark.parametrize("name", OTHERS)
def test_rule_gives_what_the_sweep_gives(name):
    """The sweep has a short cut for some rules, but explanations and audits call them all."""
    op, rng = REGISTRY[name], np.random.default_rng(0)
    for make in EXAMPLES.get(name, ()):
        operands, params = make(rng)
        nodes = [Value(x) if is_tracked(op, i, x) else x for i, x in enumerate(operands)]
        out = apply(op, *nodes, **params)
        out.backward(g := generic(rng, out.shape))
        for position, node in enumerate(nodes):
            if isinstance(node, Value):
                pulled = op.pull(position, ARRAYS, g, np.asarray(out.data), operands, params)
                np.testing.assert_allclose(unbroadcast(pulled, node.shape), node.grad, atol=1e-12)


def is_tracked(op, position, operand):
    return op.differentiates(position) and np.asarray(operand).dtype.kind == "f"


def every_call(rng):
    """(op, operands, params) for each differentiable op."""
    for name in ELEMENTWISE:
        operands, domains = operands_and_domains(REGISTRY[name])
        yield REGISTRY[name], operands(*(generic(rng, (20,), domain) for domain in domains)), {}
    for name in OTHERS:
        for make in EXAMPLES.get(name, ()):
            yield REGISTRY[name], *make(rng)


@pytest.mark.parametrize("name", WORDS)
def test_word_prints_what_it_computes(name):
    """Compared on the arguments that the rules really give it."""
    uses, word, m = [], WORDS[name], Namespace(lambda op: op.forward)

    def noted(*arguments):
        uses.append(arguments)
        return word.computed(ARRAYS, *arguments)

    setattr(m, name, noted)
    for op, operands, params in every_call(np.random.default_rng(0)):
        out = op.forward(*operands, **params)
        for position in (i for i, x in enumerate(operands) if is_tracked(op, i, x)):
            op.pull(position, m, np.ones_like(out), out, operands, params)
    # Formulas are printed for matrices. A batch of them is transposed one by one.
    uses = [arguments for arguments in uses if max(map(np.ndim, arguments)) <= 2]
    assert uses, f"No rule uses the word {name}."
    for arguments in uses:
        printed = word.printed(ARRAYS, *arguments)
        np.testing.assert_allclose(printed, word.computed(ARRAYS, *arguments), rtol=1e-10)


def test_examples_are_for_ops_that_exist():
    assert set(EXAMPLES) <= set(REGISTRY)
