"""Whole models as torch-mlir lowers them to linalg agree with ONNX Runtime on their source."""

import pytest

import qopt
from bench.peers import minilm, stacks
from stack_models import distance, exported, inputs_of, quantized, run_onnxruntime


def compare(path, feed, tolerance):
    """Returns the kernels that ran. Only a depthwise convolution may miss the matmul kernels."""
    module = qopt.compile(stacks.as_linalg(path))
    apart = distance(module(*feed.values()), run_onnxruntime(path, feed)[0])
    print(f"{path.name}: {apart:.1e} from ONNX Runtime")
    assert apart < tolerance
    report = module.report.to_dict()
    for rewrite in report["rewrites"]:
        if not rewrite["applied"] and rewrite["name"] not in (
            "cancel-round-trip",
            "form-attention",
        ):
            assert "depthwise" in rewrite["reason"]
    return report["kernels"]


@pytest.mark.parametrize("name", ["bert", "gpt2", "llama", "cnn"])
@pytest.mark.parametrize("shapes", ["static", "dynamic"])
def test_default_exporter(name, shapes):
    if (name, shapes) == ("gpt2", "dynamic"):
        pytest.skip("torch-mlir gives the sum of its embeddings a length of 1")
    kernels = compare(exported(name, shapes), inputs_of(name), 1e-5)
    assert ("conv" if name == "cnn" else "matmul") in [kernel["kind"] for kernel in kernels]


@pytest.mark.parametrize("mode", ["qdq", "dynamic"])
def test_an_int8_cnn(mode):
    kernels = compare(quantized("cnn", mode), inputs_of("cnn"), 0.01)
    assert all(".dot-i" in kernel["impl"] for kernel in kernels if kernel["kind"] == "conv")


@pytest.mark.parametrize("kind", ["static", "dynamic"])
def test_int8_minilm(kind):
    kernels = compare(minilm.quantized(kind), minilm.inputs(1, 16), 0.1)
    assert sum(".dot-i" in kernel["impl"] for kernel in kernels) >= 6 * 4
