"""The operators of a backward pass against eager, and what a training step leaves to PyTorch."""

import pytest
import torch
import torch.nn.functional as F

import qopt
from autocast_support import RECIPES, tiny_llama
from torch_checks import assert_close

DTYPES = [torch.float32, torch.bfloat16]


def results_and_gradients(function, inputs):
    inputs = [x.detach().requires_grad_(x.requires_grad) for x in inputs]
    results = function(*inputs)
    generator = torch.Generator().manual_seed(1)
    gradients = [torch.randn(y.shape, generator=generator).to(y.dtype) for y in results]
    wanted = [x for x in inputs if x.requires_grad]
    return [*results, *torch.autograd.grad(results, wanted, gradients)]


def check_gradients(compiled, function, *inputs):
    pairs = zip(*(results_and_gradients(f, inputs) for f in (compiled, function)), strict=True)
    for i, (got, expected) in enumerate(pairs):
        assert_close(got.detach(), expected.detach(), f"tensor {i}")


def leaves(count, *shape, dtype):
    return [(3 * torch.randn(shape)).to(dtype).requires_grad_() for _ in range(count)]


@pytest.mark.parametrize("dtype", DTYPES, ids=str)
def test_activations(dtype, fast):
    functions = [
        *(torch.sigmoid, torch.tanh, F.silu, F.gelu, F.mish, F.selu, F.relu6),
        *(F.hardsigmoid, F.hardswish),
        lambda x: F.gelu(x, approximate="tanh"),
        lambda x: F.softplus(x, 2, 5),
        lambda x: F.leaky_relu(x, 0.2),
        lambda x: x.softmax(0),
        lambda x: x.log_softmax(-1),
    ]

    def model(*inputs):
        return [function(x) for function, x in zip(functions, inputs, strict=True)]

    inputs = leaves(len(functions), 4, 32, dtype=dtype)
    for x in inputs:
        x.data[0, :4] = torch.tensor([0, 3, -3, 6])  # Where the pieces of a function meet.
    check_gradients(fast(model), model, *inputs)


@pytest.mark.parametrize("dynamic", [False, True])
def test_norms(dynamic, fast):
    def model(x, y, z, frozen, weight, bias, other):
        return [
            F.layer_norm(x, (32,), weight, bias),
            F.layer_norm(y, (5, 32)),
            F.layer_norm(frozen, (32,), frozen[0, 0], other),
            F.rms_norm(z, (32,), weight),
        ]

    inputs = *leaves(3, 3, 5, 32, dtype=torch.float32), torch.randn(3, 5, 32)
    check_gradients(fast(model, dynamic), model, *inputs, *leaves(3, 32, dtype=torch.float32))


@pytest.mark.parametrize(("dtype", "dynamic"), [(torch.float32, True), (torch.bfloat16, False)])
def test_losses(dtype, dynamic, fast):
    def model(a, b, c, d, e, f, target, weight):
        return [
            F.cross_entropy(a.float(), target),
            F.nll_loss(b, target, weight, reduction="none"),
            F.nll_loss(c, target.abs() % 7, weight, ignore_index=3, reduction="sum"),
            F.nll_loss(d[0], target[0], weight),
            F.mse_loss(e, weight.expand_as(e)),
            F.mse_loss(f, weight.expand_as(f), reduction="none"),
        ]

    target, weight = torch.tensor([3, -100, 0, 10, 3]), torch.rand(11).to(dtype)
    check_gradients(fast(model, dynamic), model, *leaves(6, 5, 11, dtype=dtype), target, weight)


def test_targets_that_are_ignored_or_out_of_range(fast):
    loss, x = fast(lambda x, t: F.cross_entropy(x, t)), torch.randn(2, 5, requires_grad=True)
    y = loss(x, torch.tensor([-100, -100]))
    y.backward()
    assert y.isnan() and not x.grad.any()
    for target in (5, -1):
        with pytest.raises(qopt.InvalidArgumentError, match=r"is not in \[0, 5\)"):
            loss(x, torch.tensor([1, target]))


@pytest.mark.parametrize(("dtype", "dynamic"), [(torch.float32, True), (torch.bfloat16, False)])
def test_embeddings(dtype, dynamic, fast):
    def model(a, b, ids):
        return [F.embedding(ids, a, padding_idx=2), F.embedding(ids, b, scale_grad_by_freq=True)]

    ids = torch.tensor([[1, 2, 6], [6, 0, 2]])
    check_gradients(fast(model, dynamic), model, *leaves(2, 7, 16, dtype=dtype), ids)


def test_explain_covers_the_backward_pass():
    layer, x = qopt.Linear(32, 32), torch.randn(1, 4, 32, requires_grad=True)
    with qopt.autocast(recipe=RECIPES["delayed"]):
        report = qopt.explain(lambda x: F.avg_pool1d(layer(x), 2), x)
    (fallback,) = report.to_dict()["fallbacks"]
    assert fallback["backward"] and "avg_pool2d_backward.default [backward]" in str(report)
    assert x.grad is None and layer.weight.grad is None
    assert layer.scaling["grad_output"].scale == 1
    with pytest.raises(qopt.InvalidArgumentError, match="no result of the model needs"):
        qopt.explain(torch.relu, x.detach(), backward=True)


def test_explain_names_graph_breaks():
    def model(x):
        y = x.sin()
        torch._dynamo.graph_break()
        return y.cos()

    assert "not listed: Call to `torch._dynamo.graph_break()`" in str(
        qopt.explain(model, torch.ones(2))
    )


@pytest.mark.filterwarnings("ignore:`gradient_checkpointing_enable`")
@pytest.mark.skipif(torch.__version__ < "2.12", reason="it wraps a checkpoint's attention")
def test_a_llama_step_leaves_only_attention():
    model, ids = qopt.convert_(tiny_llama().train()), torch.randint(64, (2, 16))
    model.gradient_checkpointing_enable()
    # transformers' attention sets a variable, and Dynamo would therefore not trace its checkpoint.
    unchecked = torch._dynamo.config.patch(skip_fwd_side_effects_in_bwd_under_checkpoint=True)
    with unchecked, torch.autocast("cpu"), qopt.autocast(recipe=RECIPES["mxfp8"]):
        report = qopt.explain(model, ids, labels=ids, use_cache=False, backward=True)
    report = report.to_dict()
    assert {each["op"].split(".")[1] for each in report["fallbacks"]} == {
        "_scaled_dot_product_flash_attention_for_cpu",
        "_scaled_dot_product_flash_attention_for_cpu_backward",
    }
    assert len(report["fallbacks"]) == 3 and "graph_breaks" not in report
    backward = [kernel for kernel in report["kernels"] if kernel.get("backward")]
    # Seven products are recomputed, and eight have two gradients each.
    assert sum(kernel["kind"] == "matmul" for kernel in backward) == 7 + 8 * 2
    assert {"math.exp", "qopt.quantize"} <= set(
        next(kernel["ops"] for kernel in backward if "arith.cmpi" in kernel["ops"])
    ), "the loss's gradient is quantized where it is made"


def test_a_weights_gradient_does_not_wait_for_the_end_of_the_pass():
    first, last = torch.nn.Linear(8, 8, bias=False), torch.nn.Linear(8, 8, bias=False)
    report = qopt.explain(
        lambda x: last(F.avg_pool1d(first(x), 1)).sin(), torch.randn(1, 4, 8), backward=True
    )
    products = [each["name"] for each in report.to_dict()["kernels"] if each["kind"] == "matmul"]
    # PyTorch's pooling follows mm_3, and mm_2 is the last layer's weight gradient.
    assert products == ["mm", "mm_1", "mm_2", "mm_3", "mm_4"]
