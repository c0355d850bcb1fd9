"""What the tests of installed packages share."""

import sys

from tool_support import run

# Small integers keep every sum exact, in any order.
WEIGHT = "np.arange(4096, dtype='f').reshape(64, 64) % 7 - 3"
# Compiles and checks the model.onnx that each test finds in its folder.
CHECK_QOPT = f"""
import numpy as np
import qopt
assert "site-packages" in qopt.__file__, qopt.__file__
x = np.arange(6400, dtype="f").reshape(100, 64) % 5
module = qopt.compile("model.onnx")
np.testing.assert_array_equal(module(x), np.maximum(x @ ({WEIGHT}), 0))
"""
PATTERN = """
Pattern {
  let root = op<arith.maximumf>(x: Value, y: Value);
  replace root with op<arith.addf>(x, y);
}
"""


def venv_with(folder, *requirements):
    """Makes a venv that has only these packages, and returns its folder of programs."""
    run(sys.executable, "-m", "venv", "--without-pip", folder)
    pip_install(folder / "bin", *requirements)
    return folder / "bin"


def pip_install(programs, *arguments):
    run(sys.executable, "-m", "pip", "--python", programs / "python", "install", *arguments)


def package_in(programs):
    (package,) = programs.parent.glob("lib/python*/site-packages/qopt")
    return package
