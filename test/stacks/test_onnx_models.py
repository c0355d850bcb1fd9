"""Whole models from PyTorch's exporter and ONNX Runtime's tools agree with ONNX Runtime."""

import onnx
import pytest

import qopt
from bench.peers import minilm
from stack_models import (
    QUANTIZER_MODES,
    distance,
    exported,
    inputs_of,
    kept,
    optimized,
    quantize,
    quantized,
    run_onnxruntime,
)


def compare(path, feeds, tolerance):
    """Returns the kinds of the kernels that ran."""
    module = qopt.compile(path)
    for feed in feeds:
        found = module(*(feed[port.name] for port in onnx.load(path).graph.input))
        apart = distance(found, run_onnxruntime(path, feed)[0])
        print(f"{path.name}: {apart:.1e} from ONNX Runtime")
        assert apart < tolerance
    return [kernel["kind"] for kernel in module.report.to_dict()["kernels"]]


@pytest.mark.parametrize("name", ["bert", "gpt2", "llama"])
@pytest.mark.parametrize("shapes", ["static", "dynamic"])
def test_default_exporter(name, shapes):
    feeds = [inputs_of(name), inputs_of(name, 3, 7)][: 1 + (shapes == "dynamic")]
    assert "matmul" in compare(exported(name, shapes), feeds, 1e-5)


@pytest.mark.parametrize("name", ["cnn", "bert"])
@pytest.mark.parametrize("mode", QUANTIZER_MODES)
def test_quantizers(name, mode):
    """A last bit can flip a code, so the bound is a share of what quantizing loses."""
    feed, path = inputs_of(name, 3, 7), quantized(name, mode)
    lost = distance(*(run_onnxruntime(p, feed)[0] for p in (path, exported(name, "dynamic"))))
    assert "matmul" in compare(path, [feed], max(lost / 3, 1e-5))


@kept
def optimized_and_quantized(path):
    quantize(onnx.load(optimized()), path, "dynamic", None)


@pytest.mark.parametrize(("make", "tolerance"), [(optimized, 1e-5), (optimized_and_quantized, 0.1)])
def test_transformer_optimizer(make, tolerance):
    operators = {node.op_type for node in onnx.load(make()).graph.node}
    assert "SkipLayerNormalization" in operators
    assert compare(make(), [minilm.inputs(1, 16)], tolerance).count("attention") == 6
