"""`python -m qopt check-gpu`: checks the GPU kernels against the CPU's results, then times them."""

import logging
import time

import torch

from qopt._errors import UnsupportedError
from qopt._gpu_check import results, timing
from qopt._torch import gpu


def run(is_timed: bool) -> int:
    """Gives the exit status."""
    architecture = gpu.architecture(0)
    if not torch.cuda.is_available():
        raise UnsupportedError(f"PyTorch {torch.__version__} cannot use the GPU")
    print(f"{torch.cuda.get_device_name(0)}, {architecture}, PyTorch {torch.__version__}\n")
    logging.getLogger("qopt").setLevel(logging.ERROR)  # Products are left to PyTorch by design.
    start, failures = time.monotonic(), 0
    for name, check in results.checks(torch.device("cuda", 0)):
        torch.compiler.reset()
        torch.manual_seed(0)
        try:
            print(f"ok      {name}: {check()}", flush=True)
        except Exception as error:  # One failure must not hide the others.
            failures += 1
            print(f"FAILED  {name}: {type(error).__name__}: {error}", flush=True)
    if is_timed and not failures:
        timing.print_table()
    print(f"\n{failures} checks failed, in {time.monotonic() - start:.0f} s")
    return int(failures > 0)
