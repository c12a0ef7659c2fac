import os

import pytest

from uqpop import UqpopError
from uqpop.dogbone.toolchain import require_finite_elements


@pytest.fixture(scope="session")
def finite_elements():
    """Skips a test where dolfinx or gmsh is absent, except in CI, where it fails."""
    try:
        require_finite_elements()
    except UqpopError as error:
        if os.environ.get("CI", "").lower() == "true":
            raise
        pytest.skip(str(error))
