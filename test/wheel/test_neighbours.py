"""qopt in one process with other packages that carry their own LLVM. Each does real work."""

import pytest

from tool_support import run
from wheel_support import CHECK_QOPT, venv_with

TRITON = """
import triton
import triton.language as tl
from triton.backends.compiler import GPUTarget

@triton.jit
def double(x):
    places = x + tl.arange(0, 128)
    tl.store(places, tl.load(places) * 3)

source = triton.compiler.ASTSource(double, {"x": "*fp32"})
assert "mul.f32" in triton.compile(source, target=GPUTarget("cuda", 90, 32)).asm["ptx"]
"""
LLVMLITE = """
import ctypes
from llvmlite import binding

binding.initialize_native_target()
binding.initialize_native_asmprinter()
code = binding.parse_assembly("define i32 @f(i32 %x) { %y = mul i32 %x, 3 ret i32 %y }")
machine = binding.Target.from_default_triple().create_target_machine()
engine = binding.create_mcjit_compiler(code, machine)
engine.finalize_object()
assert ctypes.CFUNCTYPE(ctypes.c_int, ctypes.c_int)(engine.get_function_address("f"))(7) == 21
"""
IREE = """
import numpy as np
from iree import runtime
from iree.compiler import api

session = api.Session()
session.set_flags("--iree-hal-target-device=local")
session.set_flags("--iree-hal-local-target-device-backends=llvm-cpu")
text = b'''func.func @f(%x: tensor<4xf32>) -> tensor<4xf32> {
  %y = arith.mulf %x, %x : tensor<4xf32>
  return %y : tensor<4xf32>
}'''
invocation, output = session.invocation(), api.Output.open_membuffer()
assert invocation.parse_source(api.Source.wrap_buffer(session, text)) and invocation.execute()
invocation.output_vm_bytecode(output)
compiled = runtime.load_vm_flatbuffer(bytes(output.map_memory()), driver="local-sync")
assert compiled.f(np.arange(4, dtype="f")).to_host().tolist() == [0, 1, 4, 9]
"""
NEIGHBOURS = {"triton": TRITON, "llvmlite": LLVMLITE, "iree": IREE}


@pytest.fixture(scope="module")
def programs(wheel, tmp_path_factory):
    packages = ["triton", "llvmlite", "iree-base-compiler", "iree-base-runtime"]
    return venv_with(tmp_path_factory.mktemp("venv"), "--no-compile", wheel, *packages)


@pytest.mark.parametrize("qopt_first", [False, True])
@pytest.mark.parametrize("name", NEIGHBOURS)
def test_both_compile_correctly(programs, name, qopt_first, tmp_path, monkeypatch):
    monkeypatch.setenv("TRITON_CACHE_DIR", str(tmp_path / "triton-cache"))
    # Triton reads a kernel's source, so the script must be a file.
    (tmp_path / "both.py").write_text(CHECK_QOPT * qopt_first + NEIGHBOURS[name] + CHECK_QOPT)
    run(programs / "python", "both.py")
