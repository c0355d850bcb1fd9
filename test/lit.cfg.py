"""The lit suite: `lit test`, with the tools from --param bin=DIR, $QOPT_BUILD_DIR or build/."""

import os
import subprocess
from pathlib import Path

import lit.formats

root = Path(__file__).resolve().parents[1]
build = Path(os.environ.get("QOPT_BUILD_DIR", root / "build"))
tools = Path(lit_config.params.get("bin", build / "bin")).resolve()
if not (tools / "qopt-opt").exists():
    lit_config.fatal(f"{tools} has no qopt-opt; run tools/dev build")
llvm = subprocess.check_output(["llvm-config-22", "--prefix"], text=True).strip()

config.name = "qopt"
config.test_format = lit.formats.ShTest()
config.suffixes = [".mlir"]
config.excludes = ["Inputs", "python", "runtime"]
config.test_source_root = str(root / "test")
config.test_exec_root = str(tools.parent / "test" / "lit")

config.environment["PATH"] = os.pathsep.join([str(tools), f"{llvm}/bin", os.environ["PATH"]])
config.environment["OMP_WAIT_POLICY"] = "passive"
config.environment.update({k: v for k, v in os.environ.items() if k.startswith("QOPT_")})
config.environment["QOPT_CACHE_DIR"] = ""
config.substitutions += [
    ("%standin", f"env LD_LIBRARY_PATH={tools.parent}/test/gpu/standin STANDIN_GPUS=100"),
    ("%irdl", str(root / "dialect" / "qopt.irdl.mlir")),
    ("%runtime", str(tools.parent / "lib" / "libqopt_runtime.so")),
    ("%llvm_lib", f"{llvm}/lib"),
]
