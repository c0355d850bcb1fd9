"""qopt and PyTorch share one OpenMP, whichever comes first."""

import re
import sys

import pytest

from tool_support import SQUARE, run

USE = {
    "qopt": "import numpy, qopt; qopt.compile('square.mlir')(numpy.ones((100_000, 3), 'f'))",
    "torch": "import torch; torch.ones(1000, 1000).exp()",
}


@pytest.mark.parametrize("order", [("qopt", "torch"), ("torch", "qopt")], ids="-".join)
def test_one_openmp_is_loaded(order, tmp_path):
    (tmp_path / "square.mlir").write_text(SQUARE)
    script = "\n".join([*map(USE.get, order), "print(open('/proc/self/maps').read())"])
    maps = run(sys.executable, "-c", script, cwd=tmp_path)
    assert len(set(re.findall(r"/.*/lib[gi]?omp[^/\n]*$", maps, re.MULTILINE))) == 1
