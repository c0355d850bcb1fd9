"""Compiles RMSNorm + MXFP8 quantization from PyTorch; shows the report, the result and the time."""

import statistics
import sys
import timeit
from collections.abc import Callable

import torch
from torch import Tensor

import qopt


def rmsnorm_mxfp8(x: Tensor, gain: Tensor) -> tuple[Tensor, Tensor]:
    """Ordinary PyTorch: normalise each row, then give each block of 32 a power-of-two scale."""
    wide = x.float()
    normed = (wide * (wide.pow(2).mean(-1, keepdim=True) + 1e-6).rsqrt()).to(x.dtype) * gain
    blocks = normed.float().unflatten(-1, (-1, 32))
    exponent = blocks.abs().amax(-1).clamp(min=2.0**-126).log2().floor().clamp(-127, 127)
    codes = (blocks / exponent.exp2().unsqueeze(-1)).flatten(-2).to(torch.float8_e4m3fn)
    return codes, (exponent + 127).to(torch.uint8).view(torch.float8_e8m0fnu)


def microseconds(function: Callable[..., object], *inputs: Tensor) -> float:
    return 1e6 * statistics.median(timeit.repeat(lambda: function(*inputs), number=1, repeat=200))


def main() -> int:
    torch.manual_seed(0)
    inputs = torch.randn(32, 8192).bfloat16(), torch.randn(8192).bfloat16()
    print("RMSNorm + MXFP8 on bf16 [32, 8192]\n")
    print(qopt.explain(rmsnorm_mxfp8, *inputs))

    fast = torch.compile(rmsnorm_mxfp8, backend="qopt", options={"strict": True})
    print("\nAgreement with eager (only the order of the norm's sum may differ)")
    agrees = True
    results = zip(("codes", "scales"), fast(*inputs), rmsnorm_mxfp8(*inputs), strict=True)
    for name, ours, eager in results:
        same = int((ours.view(torch.uint8) == eager.view(torch.uint8)).sum())
        print(f"  {name:6}  {same:,} of {eager.numel():,} identical")
        agrees &= same >= 0.9995 * eager.numel()

    eager_time, our_time = microseconds(rmsnorm_mxfp8, *inputs), microseconds(fast, *inputs)
    print(f"\nTime per call on {torch.get_num_threads()} threads")
    print(f"  eager   {eager_time:.0f} µs")
    print(f"  qopt    {our_time:.0f} µs, {eager_time / our_time:.1f}× as fast")
    return 0 if agrees else 1


if __name__ == "__main__":
    sys.exit(main())
