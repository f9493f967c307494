"""Settings shared by the tests and the docstring examples."""

import numpy as np
import pytest
from hypothesis import HealthCheck, settings

import tinygrad_bp as bp

# Seeded and quick. For a longer, random search: pytest --hypothesis-profile=thorough
_BASE = {"deadline": None, "database": None, "suppress_health_check": list(HealthCheck)}
settings.register_profile("quick", derandomize=True, max_examples=25, **_BASE)
settings.register_profile("thorough", max_examples=500, **_BASE)
settings.load_profile("quick")


@pytest.fixture(autouse=True)
def _names_for_examples(doctest_namespace):
    doctest_namespace.update(
        {name: x for name, x in vars(bp).items() if name in bp.__all__}, np=np, bp=bp
    )
