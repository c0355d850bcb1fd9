import os
import re
import sys
import weakref
from importlib.metadata import version

import pytest
from packaging.version import Version

os.environ["QOPT_CACHE_DIR"] = ""  # The user's cache stays as it is.

# What a package cannot do before a version, by a pattern of the error that results.
LACKS = {
    ("torch", "2.12"): {
        r"(?s)^KeyError: torch.float8_e8m0fnu|^SerializeError.*float8_e8m0fnu": "save E8M0 tensors",
        r"_scaled_mm only supports per-tensor scaling": "scale rows in _scaled_mm on a CPU",
        r"id\(\) with unsupported args": "make a custom recipe in compiled code",
        r"Quantizer' object has no attribute 'descriptor'": "make a quantizer in compiled code",
        r"sums of weights were traced as integers": "trace bincount with weights",
    },
    ("transformers", "5.27"): {r"from_pretrained needs transformers": "serve from_pretrained"},
    ("onnx", "1.24"): {r"No registered schema for operator 'Log1p'": "run Log1p"},
    ("onnxruntime", "1.24"): {r"Could not find an implementation for Max": "run Max on bytes"},
}


@pytest.hookimpl(wrapper=True)
def pytest_runtest_call():
    try:
        return (yield)
    except Exception as error:
        text = f"{type(error).__name__}: {error}"
        for (package, first), lacks in LACKS.items():
            for pattern, lack in lacks.items():
                if re.search(pattern, text) and Version(version(package)) < Version(first):
                    pytest.skip(f"{package} {version(package)} cannot {lack}")
        raise


pytest_runtest_setup = pytest_runtest_call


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
