"""Tests of installed packages. `tools/dev test-wheel` runs them."""

import os
import sys
from pathlib import Path

import numpy as np
import onnx
import pytest
from onnx import helper, numpy_helper

from tool_support import ROOT, run
from wheel_support import WEIGHT


@pytest.fixture(scope="session")
def wheel(tmp_path_factory):
    """The wheel for oneDNN lies beside it, if the build has oneDNN."""
    folder = tmp_path_factory.mktemp("dist")
    has_onednn = Path(sys.prefix, "share/doc/dnnl").exists()
    run(sys.executable, ROOT / "tools/make_wheel.py", folder, *["--onednn"] * has_onednn)
    (wheel,) = folder.glob("qopt-*.whl")
    return wheel


@pytest.fixture(autouse=True)
def _outside_the_checkout(tmp_path, monkeypatch):
    """Each test starts in a folder that has only model.onnx, which is relu(x @ WEIGHT)."""
    monkeypatch.chdir(tmp_path)
    for name in [name for name in os.environ if name.startswith(("QOPT_", "PYTHON", "LD_"))]:
        monkeypatch.delenv(name)
    monkeypatch.setenv("QOPT_CACHE_DIR", "")
    monkeypatch.setenv("OMP_WAIT_POLICY", "passive")
    ports = [
        [helper.make_tensor_value_info(name, onnx.TensorProto.FLOAT, ["rows", 64])] for name in "xy"
    ]
    nodes = [helper.make_node("MatMul", ["x", "w"], ["p"]), helper.make_node("Relu", ["p"], ["y"])]
    weight = numpy_helper.from_array(eval(WEIGHT, {"np": np}), "w")
    graph = helper.make_graph(nodes, "graph", *ports, [weight])
    onnx.save(helper.make_model(graph, opset_imports=[helper.make_opsetid("", 21)]), "model.onnx")
