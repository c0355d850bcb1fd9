"""4-bit linears at K = N = 4096, activation quantization included. Times are per layer."""

import functools
from collections.abc import Iterator

import torch
from torch import Tensor, nn
from torch.nn import functional
from torchao.prototype.mx_formats.mx_tensor import to_dtype, to_mx
from torchao.prototype.mx_formats.nvfp4_tensor import NVFP4Tensor, per_tensor_amax_to_scale

from bench import library, pytorch, quantizers
from bench.peers import ggml, native, ort
from bench.peers.int4 import GROUP, Int4Linear
from bench.spec import Contender, Prepared, Row, Settings, Target, timed

E2M1 = torch.float4_e2m1fn_x2
PEER_BYTES = 0.5 + 2 / GROUP  # Of one weight, with the narrowest scale that an int4 peer has.


def da8w4_linear(width: int) -> nn.Module:
    return quantizers.da8w4(nn.Sequential(pytorch.random_linear(width, width)))


class Mxfp4Linear(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        scales, codes = to_mx(torch.randn(width, width), E2M1, 32)
        self.scales, self.codes = nn.Buffer(scales), nn.Buffer(codes)

    def forward(self, x: Tensor) -> Tensor:
        return functional.linear(x, to_dtype(self.codes, self.scales, E2M1, 32, x.dtype))


def nvfp4_linear(width: int) -> nn.Module:
    linear = pytorch.random_linear(width, width, torch.bfloat16)
    scale = per_tensor_amax_to_scale(linear.weight.abs().max())
    weight = NVFP4Tensor.to_nvfp4(linear.weight, per_tensor_scale=scale)
    linear.weight = nn.Parameter(weight, requires_grad=False)
    return linear


def prepare_pytorch_int4(linear: Int4Linear) -> Prepared:
    codes, scales = map(torch.from_numpy, linear.weight())
    packed = torch.ops.aten._convert_weight_to_int4pack_for_cpu(codes.int() + 8, 1)
    affine = torch.stack([scales.T, torch.zeros_like(scales.T)], dim=-1).bfloat16()
    layers = [(packed.clone(), affine.clone()) for _ in range(linear.layers)]
    x = torch.from_numpy(linear.input()).bfloat16()

    def call() -> list[Tensor]:
        return [torch._weight_int4pack_mm_for_cpu(x, w, GROUP, s) for w, s in layers]

    linear.check(call()[0].float().numpy())
    return timed(call, linear.layers)


def ggml_peer(linear: Int4Linear, format_name: str) -> Contender:
    prepare = functools.partial(ggml.prepare, linear, format_name)
    return Contender("ggml", prepare, has_own_threads=True)


def da8w4_row(m: int, width: int, settings: Settings) -> Row:
    size = (0.5 + 4 / GROUP) * width * width
    linear = Int4Linear(m, width, settings.layers(m, PEER_BYTES * width * width))
    peers = [Contender("oneDNN u8×s4", functools.partial(native.prepare_u8_s4, linear))]
    if not settings.is_capped:
        peers += [
            ggml_peer(linear, "q4_0"),
            Contender("ONNX Runtime", functools.partial(ort.prepare, linear), has_own_threads=True),
            Contender("PyTorch int4", functools.partial(prepare_pytorch_int4, linear)),
        ]
    build = pytorch.layer_workload(da8w4_linear, width, settings.layers(m, size), m)
    own = [pytorch.qopt(build)]
    if m == 1:  # Dynamo's guards on torchao's tensors are then a tenth of the call.
        own.append(library.contender(build, "qopt, from C"))
    target = Target(1.2, [p.name for p in peers], Target(0.9, [native.READ]) if m == 1 else None)
    ceilings = native.linear_ceilings("int8", m, width, size, settings)
    return Row("da8w4", m, [*own, *peers, *ceilings], [target])


def fp4_row(name: str, m: int, width: int, settings: Settings) -> Row:
    """With bf16 activations; ggml quantizes its own to 8 bits."""
    layer, block, ratios = {
        "mxfp4": (Mxfp4Linear, 32, {1: 1, 512: 1.4}),
        "nvfp4": (nvfp4_linear, 16, {1: 1.5, 512: 5}),
    }[name]
    size = (0.5 + 1 / block) * width * width
    count = settings.layers(m, size)
    build = pytorch.layer_workload(layer, width, count, m, torch.bfloat16, pytorch.BF16_TOLERANCE)
    peers = [] if settings.is_capped else [ggml_peer(Int4Linear(m, width, count), name)]
    ceilings = native.linear_ceilings("bf16", m, width, size, settings)
    targets = [Target(ratios[m], ["ggml"])] if m in ratios else []
    return Row(name, m, [pytorch.qopt(build), *peers, *ceilings], targets)


def rows(settings: Settings) -> Iterator[Row]:
    width = settings.size(4096, 256)
    yield from (da8w4_row(m, width, settings) for m in (1, 32, 512))
    for name in ("mxfp4", "nvfp4"):
        yield from (fp4_row(name, m, width, settings) for m in (1, 32, 512))
