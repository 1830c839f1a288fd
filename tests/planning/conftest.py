from pathlib import Path

import pytest

from runner.planning.compose import compose_values
from runner.planning.plan import resolve


@pytest.fixture
def configure():
    """Composes in full every time, since composition is what these tests are about."""
    return lambda *overrides: resolve(compose_values(overrides), overrides, Path.cwd())
