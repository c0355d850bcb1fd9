import os
import sys

import pytest

os.environ["QOPT_CACHE_DIR"] = ""  # The user's cache stays as it is.


def pytest_addoption(parser):
    parser.addoption(
        "--reference", action="store_true", help="run on the reference evaluator, not the JIT"
    )


@pytest.fixture
def options(request):
    """The options that every compilation in a test starts from."""
    return {"reference": request.config.getoption("reference")}


@pytest.fixture(autouse=True)
def _fresh_torch():
    if torch := sys.modules.get("torch"):
        torch.compiler.reset()
        torch.manual_seed(0)
