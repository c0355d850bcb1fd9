import os
import sys
import weakref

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


@pytest.fixture
def fast(options):
    """torch.compile with qopt. Unless it is told otherwise, nothing may be left to PyTorch."""
    import torch

    def compile(model, dynamic=None, strict=True):
        chosen = {**options, "strict": strict}
        return torch.compile(model, backend="qopt", dynamic=dynamic, options=chosen)

    return compile


@pytest.fixture
def compiled(monkeypatch):
    """A weak reference to each piece of code that has been compiled."""
    from qopt._program import Program

    made, finish = [], Program.finish

    def counting(*arguments):
        code = finish(*arguments)
        made.append(weakref.ref(code))
        return code

    monkeypatch.setattr(Program, "finish", counting)
    return made
