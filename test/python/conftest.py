import os
import re
import sys
import weakref

import pytest

os.environ["QOPT_CACHE_DIR"] = ""  # The user's cache stays as it is.

# What PyTorch 2.11 itself cannot do, by a pattern of the error that it raises.
LACKS_OF_2_11 = {
    r"(?s)^KeyError: torch.float8_e8m0fnu|^SerializeError.*float8_e8m0fnu": "save E8M0 tensors",
    r"_scaled_mm only supports per-tensor scaling": "scale rows in _scaled_mm on a CPU",
    r"id\(\) with unsupported args": "make a custom recipe in compiled code",
    r"Quantizer' object has no attribute 'descriptor'": "make a quantizer in compiled code",
}


@pytest.hookimpl(wrapper=True)
def pytest_runtest_call():
    try:
        return (yield)
    except Exception as error:
        torch = sys.modules.get("torch")
        for pattern, lack in LACKS_OF_2_11.items() if torch and torch.__version__ < "2.12" else ():
            if re.search(pattern, f"{type(error).__name__}: {error}"):
                pytest.skip(f"PyTorch 2.11 cannot {lack}")
        raise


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
