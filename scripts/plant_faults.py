"""Shows that a fault in any one derivative rule fails the test suite.

    python scripts/plant_faults.py [NAME ...]

Each rule of each primitive, and each form of each word that rules use, is spoilt in turn, in memory
only. The tests for that name in tests/test_primitives.py must pass without the fault and fail with
it. The exit status is 1 if they don't.
"""

import sys
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path

import pytest
from _pytest.runner import runtestprotocol
from hypothesis import Phase, settings

from tinygrad_bp.engine import NODES
from tinygrad_bp.ops import ARRAYS, FLOATS, REGISTRY, WORDS

TESTS = Path(__file__).parent.parent / "tests" / "test_primitives.py"
FAULTS = {
    "0.1% too large": lambda rule: lambda *a, **k: rule(*a, **k) * 1.001,
    "sign flipped": lambda rule: lambda *a, **k: -rule(*a, **k),
    "upstream gradient ignored": lambda rule: lambda m, g, *a, **k: rule(m, g * 0 + 1, *a, **k),
}


@contextmanager
def spoilt_rule(op, position, fault):
    rules = op.rules
    spoilt = tuple(fault(rule) if i == position else rule for i, rule in enumerate(rules))
    object.__setattr__(op, "rules", spoilt)
    try:
        yield
    finally:
        object.__setattr__(op, "rules", rules)


@contextmanager
def spoilt_word(name, form, fault):
    def install(word):
        WORDS[name] = word
        for namespace in (ARRAYS, FLOATS, NODES):
            vars(namespace).pop(name, None)  # They remember what they have looked up.

    word = WORDS[name]
    install(replace(word, **{form: fault(getattr(word, form))}))
    try:
        yield
    finally:
        install(word)


def faults_in(name):
    """(where, what, a context in which the fault is planted)."""
    if name in WORDS:
        for form in ("computed", "printed"):
            yield form, "0.1% too large", spoilt_word(name, form, FAULTS["0.1% too large"])
    for position, rule in enumerate(REGISTRY[name].rules if name in REGISTRY else ()):
        for what, fault in FAULTS.items() if rule else ():
            yield f"rule {position}", what, spoilt_rule(REGISTRY[name], position, fault)


class Planter:
    """A pytest plugin that runs each name's tests once for every fault."""

    def __init__(self, names):
        self.names, self.planted, self.problems = names, 0, []

    def pytest_collection(self):
        # Finding the smallest failing case is what takes the time.
        settings.register_profile("planting", settings(), phases=[Phase.generate])
        settings.load_profile("planting")

    def pytest_runtestloop(self, session):
        if session.testsfailed:
            return None
        for name in self.names:
            tests = [item for item in session.items if item.name.endswith(f"[{name}]")]
            if not tests or self.fail(tests):
                self.problems.append(f"{name}: its tests are missing, or fail with no fault")
                continue
            for where, what, planted in faults_in(name):
                self.planted += 1
                with planted:
                    if not self.fail(tests):
                        self.problems.append(f"{name}, {where}: {what} was not noticed")
        return True

    def fail(self, tests):
        return any(report.failed for test in tests for report in runtestprotocol(test, log=False))


def main():
    everything = [*(name for name, op in REGISTRY.items() if op.rules), *WORDS]
    if unknown := [name for name in sys.argv[1:] if name not in everything]:
        sys.exit(f"No rule or word is named {unknown[0]}. There are: {', '.join(everything)}")
    planter = Planter(sys.argv[1:] or everything)
    quiet = ["-qq", "--tb=no", "-p", "no:cacheprovider", "-W", "ignore"]
    if pytest.main([str(TESTS), *quiet], plugins=[planter]):
        sys.exit(f"{TESTS} could not be run.")
    print(*planter.problems, sep="\n")
    print(
        f"{planter.planted} faults planted in {len(planter.names)} primitives and words; "
        f"{len(planter.problems)} problems."
    )
    sys.exit(bool(planter.problems))


if __name__ == "__main__":
    main()
