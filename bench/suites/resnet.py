"""The pretrained ResNet-50 on 224 x 224 images, statically quantized. M is the batch."""

import copy
import functools
import logging
import tempfile
import warnings
from collections.abc import Iterator
from pathlib import Path
from types import SimpleNamespace
from typing import Any

import torch
from torch import Tensor, nn

from bench import pytorch
from bench.peers import ort
from bench.spec import AbsentError, Prepared, Row, Settings, Target, WrongResultError, timed

E4M3 = torch.float8_e4m3fn


class Logits(nn.Module):
    def __init__(self, model: nn.Module) -> None:
        super().__init__()
        self.model = model

    def forward(self, pixels: Tensor) -> Any:
        return self.model(pixels).logits


@functools.cache
def float_model(is_small: bool) -> nn.Module:
    """With its batch norms folded, as every quantization flow starts by doing."""
    import transformers

    transformers.logging.disable_progress_bar()
    kind: Any = transformers.ResNetForImageClassification
    if is_small:
        torch.manual_seed(0)
        model = kind(kind.config_class(depths=[1], hidden_sizes=[64], num_labels=100))
    else:
        try:
            model = kind.from_pretrained("microsoft/resnet-50")
        except OSError as error:
            raise AbsentError("microsoft/resnet-50 cannot be downloaded") from error
    for layer in list(model.eval().modules()):
        if hasattr(layer, "normalization"):
            layer.convolution = nn.utils.fuse_conv_bn_eval(layer.convolution, layer.normalization)
            layer.normalization = nn.Identity()
    return Logits(model).eval()


def images(batch: int, is_small: bool) -> Tensor:
    """Smooth noise, which excites a network more as photographs do."""
    coarse = torch.randn(batch, 3, 14, 14, generator=torch.Generator().manual_seed(1))
    return nn.functional.interpolate(coarse, 32 if is_small else 224, mode="bilinear")


def int8(model: nn.Module, x: Tensor) -> nn.Module:
    from torchao.quantization.pt2e import quantize_pt2e as flow
    from torchao.quantization.pt2e.quantizer import x86_inductor_quantizer as x86

    recipe = x86.X86InductorQuantizer()
    recipe.set_global(x86.get_default_x86_inductor_quantization_config())
    observed = flow.prepare_pt2e(torch.export.export(model, (x,)).module(), recipe)
    observed(x)
    quantized: nn.Module = flow.convert_pt2e(observed)
    return quantized


class Fp8Conv(nn.Module):
    """Its first input sets the activations' scale."""

    def __init__(self, conv: nn.Conv2d) -> None:
        super().__init__()
        self.scales = nn.Buffer(conv.weight.abs().amax((1, 2, 3), True).clamp(min=1e-9) / 448)
        self.codes = nn.Buffer((conv.weight / self.scales).to(E4M3))
        self.bias, self.stride, self.padding = conv.bias, conv.stride, conv.padding
        self.scale: Tensor | None = None

    def forward(self, x: Tensor) -> Tensor:
        if self.scale is None:
            self.scale = x.abs().max().reshape(1) / 448
        ops = torch.ops.torchao
        codes = ops.quantize_affine_float8_non_decomposed(x, self.scale, E4M3)
        x = ops.dequantize_affine_float8_non_decomposed(codes, self.scale, torch.float32)
        weight = ops.dequantize_affine_float8_non_decomposed(self.codes, self.scales, torch.float32)
        return nn.functional.conv2d(x, weight, self.bias, self.stride, self.padding)


def fp8(model: nn.Module, x: Tensor) -> nn.Module:
    import torchao.quantization  # noqa: F401  Registers the operators.

    for name, layer in list(model.named_modules()):
        if isinstance(layer, nn.Conv2d):
            model.set_submodule(name, Fp8Conv(layer))
    model(x)
    return model


def agreement(logits: Tensor, x: Tensor, is_small: bool) -> str:
    """Each contender rounds in its own way, and flipped codes spread, so the float model judges."""
    expected = float_model(is_small)(x)
    ratio = 20 * torch.log10(expected.norm() / (logits - expected).norm()).item()
    if not ratio > 15:
        raise WrongResultError(f"the logits are only {ratio:.0f} dB from the float model's")
    return f"{ratio:.0f} dB"


@functools.lru_cache(maxsize=1)
def quantized_model(case: str, batch: int, is_small: bool) -> nn.Module:
    quantize = {"int8": int8, "fp8": fp8}[case]
    return quantize(copy.deepcopy(float_model(is_small)), images(batch, is_small))


def workload(case: str, batch: int, is_small: bool, layout: Any = None) -> pytorch.Workload:
    x = images(batch, is_small).contiguous(memory_format=layout or torch.contiguous_format)
    model = quantized_model(case, batch, is_small)
    return pytorch.Workload(model, [[x]], lambda logits, _: agreement(logits, x, is_small))


def onnx_runtime(batch: int, is_small: bool) -> Prepared:
    """Its own static quantization, in the form that it recommends for x86."""
    try:
        from onnxruntime import quantization
    except ImportError as error:
        raise AbsentError(f"{error.name} is not installed") from None

    warnings.simplefilter("ignore")
    logging.disable(logging.WARNING)
    x = images(batch, is_small)
    inputs = {"x": x.numpy()}
    with tempfile.TemporaryDirectory() as folder:
        wide, narrow = Path(folder, "float.onnx"), Path(folder, "int8.onnx")
        torch.onnx.export(float_model(is_small), (x,), wide, input_names=["x"], dynamo=False)
        reader = SimpleNamespace(get_next=functools.partial(next, iter([inputs]), None))
        quantization.quantize_static(
            wide, narrow, reader, per_channel=True, activation_type=quantization.QuantType.QUInt8
        )
        session = ort.open_session(narrow)
    note = agreement(torch.from_numpy(session.run(None, inputs)[0]), x, is_small)
    return timed(lambda: session.run(None, inputs), note=note)


def rows(settings: Settings) -> Iterator[Row]:
    for batch in (1, 8):
        build = functools.partial(workload, "int8", batch, settings.is_small)
        contenders = [
            pytorch.qopt(build),
            pytorch.inductor(functools.partial(build, torch.channels_last), x86=True),
            ort.contender(functools.partial(onnx_runtime, batch, settings.is_small), settings),
        ]
        yield Row("int8", batch, contenders, [Target(1, ["Inductor"]), Target(1, [ort.NAME])])
    build = functools.partial(workload, "fp8", 1, settings.is_small)
    yield Row("fp8", 1, [pytorch.qopt(build), pytorch.eager(build)])
