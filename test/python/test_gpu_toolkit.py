"""qopt's PTX and driver calls against NVIDIA's own assembler and header."""

import re
import sysconfig
from pathlib import Path

import pytest
import torch

from qopt._gpu_check.cases import CASES
from tool_support import BUILD, ROOT, run, tool
from torch_checks import export

TOOLKIT = Path(sysconfig.get_path("purelib")) / "nvidia" / "cu13"

pytestmark = pytest.mark.skipif(
    not (TOOLKIT / "bin" / "ptxas").exists(), reason="tools/dev installs ptxas and cuda.h"
)


@pytest.mark.parametrize("rows", [1, 32, 2048, 16384])
@pytest.mark.parametrize("name", CASES)
def test_ptxas_assembles_the_benchmark_without_spills(name, rows, tmp_path):
    case, model, ptx = CASES[name], tmp_path / "model.pt2", tmp_path / "model.ptx"
    shapes = [(rows, 8192)[-rank:] for rank in case.ranks]
    program = export(case.chain, [torch.empty(shape, dtype=torch.bfloat16) for shape in shapes])
    program.example_inputs = None
    torch.export.save(program, model)
    for gpu in ("sm_80", "sm_89", "sm_90", "sm_100"):
        tool("compile", model, f"--gpu={gpu}", "--emit=ptx", "-o", ptx)
        target = re.search(r"\.target (\w+)", ptx.read_text())[1]
        log = run(TOOLKIT / "bin" / "ptxas", "-v", f"-arch={target}", ptx, "-o", tmp_path / "out")
        frames = re.findall(r"(\d+) bytes stack frame, (\d+) bytes spill stores", log)
        assert target.startswith(gpu)
        assert frames == [("0", "0")] * (3 if name == "NVFP4" and rows > 1 else 1)


def test_driver_calls_compile_against_the_header():
    sources = [*(ROOT / "runtime" / "gpu").glob("*.c"), ROOT / "test" / "gpu" / "cuda_header.c"]
    folders = [f"-I{each}" for each in (ROOT, ROOT / "include", BUILD / "include")]
    flags = "-std=c17", "-D_GNU_SOURCE", "-fsyntax-only", "-Werror", "-Wno-enum-conversion"
    header = "-include", TOOLKIT / "include" / "cuda.h"
    assert not run("clang-22", *flags, *folders, *header, *sources)
