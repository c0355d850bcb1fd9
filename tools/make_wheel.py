"""Writes qopt's wheel, which needs nothing on the machine but Python and the C library."""

import argparse
import os
import platform
import re
import shutil
import subprocess
import sys
import tempfile
import zipfile
from importlib import metadata
from pathlib import Path

from wheel.wheelfile import WheelFile

ROOT = Path(__file__).resolve().parents[1]
BUILD = Path(os.environ.get("QOPT_BUILD_DIR") or ROOT / "build")
TAG = f"py3-none-linux_{platform.machine()}"
MAX_BYTES = 55_000_000
# These files are linked or compiled into libqopt, so ldd does not show them.
BUILT_IN = ("llvm-22/lib/libLLVMCore.a", "llvm-22/lib/libMLIRIR.a", "libstdc++.a", "stb/stb_ds.h")
# Every system that a manylinux wheel installs on has these.
SYSTEM_LIBRARIES = re.compile(r"lib(c|m|z|gcc_s)\.so")


def run(*command: str | Path) -> str:
    """What the command prints. If it fails, so does this program."""
    result = subprocess.run(command, capture_output=True, text=True)
    if result.returncode:
        sys.exit(f"{result.stdout}{result.stderr}this failed: {' '.join(map(str, command))}")
    return result.stdout


def stage_package(stage: Path) -> Path:
    """Lays out what `pip wheel` would, from the existing build. Returns the .dist-info folder."""
    options = ("--no-deps", "--no-build-isolation", "--config-settings=wheel.cmake=false")
    run(sys.executable, "-m", "pip", "wheel", *options, "--wheel-dir", stage.parent, ROOT)
    (python_only,) = stage.parent.glob("*.whl")
    shutil.unpack_archive(python_only, stage, "zip")
    (info,) = stage.glob("*.dist-info")
    run("cmake", "--install", BUILD, "--strip", "--prefix", stage / "qopt")
    # A wheel cannot hold links. `-lqopt` reads these scripts instead.
    for link in [path for path in (stage / "qopt/lib").iterdir() if path.is_symlink()]:
        target = link.readlink()
        link.unlink()
        link.write_text(f"INPUT({target})\n")
    return info


def split_off_onednn(stage: Path, second_stage: Path) -> None:
    (second_stage / "qopt/lib").mkdir(parents=True)
    for name in ("qopt/lib/libqopt_onednn.so", "qopt/lib/qopt"):
        if (stage / name).exists():
            (stage / name).rename(second_stage / name)


def libraries_of(path: Path) -> dict[str, str]:
    """Where the loader finds each library that `path` needs, outside the package."""
    pairs = re.findall(r"(\S+) => (/.*) \(0x", run("ldd", path))
    return {name: found for name, found in pairs if not name.startswith("libqopt")}


def link_llvm_in(package: Path) -> None:
    run("cmake", "--build", BUILD, "--target", "qopt_static_llvm")
    shutil.copy(BUILD / "wheel/static-llvm/libqopt.so.1", package / "lib")
    (package / "include/qopt/mlir.h").unlink()  # A host cannot share an MLIR that is hidden.


def bundle_openmp(package: Path) -> None:
    """The copy keeps its name, so the loader passes it over if the process has an OpenMP."""
    runtime = package / "lib/libqopt_runtime.so.1"
    (package / "lib/openmp").mkdir()
    shutil.copy(libraries_of(runtime)["libgomp.so.1"], package / "lib/openmp")
    run("patchelf", "--set-rpath", "$ORIGIN/openmp", runtime)


def copy_licences(files: list[str], folder: Path) -> None:
    """Copies the terms of the Debian packages that hold these files, and the texts they cite."""
    folder.mkdir(exist_ok=True)
    owners = run("dpkg-query", "--search", *(f"*/{name}" for name in files))
    for package in {line.split(":")[0] for line in owners.splitlines()}:
        terms = Path("/usr/share/doc", package, "copyright").read_text()
        (folder / f"{package}.txt").write_text(terms)
        for cited in re.findall(r"/usr/share/common-licenses/[\w.-]*\w", terms):
            if os.path.exists(cited):
                shutil.copy(cited, folder)


def add_licences(package: Path, info: Path) -> None:
    needed = libraries_of(package / "lib/libqopt.so.1")
    # A path's last two parts tell architectures apart, and hold whether or not /usr is merged.
    paths = [Path(path) for name, path in needed.items() if not SYSTEM_LIBRARIES.match(name)]
    bundled = [f"{path.parent.name}/{path.name}" for path in paths]
    copy_licences([*bundled, *BUILT_IN], info / "licenses")
    (info / "licenses/dlpack.txt").write_text("DLPack's header is under Apache-2.0.\n")
    # The reader of ONNX files is generated from ONNX's schema.
    for file in metadata.files("onnx") or ():
        if file.name == "LICENSE":
            shutil.copy(str(file.locate()), info / "licenses/onnx.txt")
    # The provider is compiled against ONNX Runtime's headers.
    for file in metadata.files("onnxruntime") or ():
        if file.name == "LICENSE":
            shutil.copy(str(file.locate()), info / "licenses/onnxruntime.txt")


def describe_onednn(stage: Path, version: str) -> Path:
    """Completes the second wheel, whose files go into the first one's package."""
    if not (stage / "qopt/lib/qopt/libqopt_dnnl.so").exists():
        sys.exit("--onednn needs a build with conda-forge's oneDNN")
    run("patchelf", "--set-rpath", "$ORIGIN:$ORIGIN/qopt", stage / "qopt/lib/libqopt_onednn.so")
    info = stage / f"qopt_onednn-{version}.dist-info"
    shutil.copytree(Path(sys.prefix, "share/doc/dnnl"), info / "licenses/onednn")
    copy_licences(["libstdc++.a"], info / "licenses")
    (info / "METADATA").write_text(
        f"Metadata-Version: 2.1\nName: qopt-onednn\nVersion: {version}\n"
        f"Summary: oneDNN for qopt, which uses it for AMX and for some convolutions\n"
        f"Requires-Dist: qopt=={version}\n"
    )
    return info


def pack(info: Path, compression: int, tag: str = TAG) -> Path:
    """Packs the folder that holds `info` into a wheel beside that folder."""
    (info / "WHEEL").write_text(
        f"Wheel-Version: 1.0\nGenerator: qopt\nRoot-Is-Purelib: false\nTag: {tag}\n"
    )
    wheel = info.parent.with_name(f"{info.stem}-{tag}.whl")
    with WheelFile(wheel, "w", compression=compression) as archive:
        archive.write_files(str(info.parent))
    return wheel


def repair(info: Path) -> Path:
    """Has auditwheel bundle the small libraries, check every symbol and choose the tag."""
    plain = pack(info, zipfile.ZIP_STORED)
    folder = plain.with_suffix("")
    run(sys.executable, "-m", "auditwheel", "repair", "--wheel-dir", folder, plain)
    (wheel,) = folder.iterdir()
    return wheel


def make_wheels(work: Path, onednn: bool, shared_mlir: bool) -> list[Path]:
    stage, second_stage = work / "main", work / "onednn"
    info = stage_package(stage)
    if not (stage / "qopt/lib/libqopt_ort.so").exists():
        print("this build has no libqopt_ort, so the wheel has no provider", file=sys.stderr)
    if shared_mlir:
        return [pack(info, zipfile.ZIP_DEFLATED)]
    split_off_onednn(stage, second_stage)
    link_llvm_in(stage / "qopt")
    add_licences(stage / "qopt", info)
    bundle_openmp(stage / "qopt")
    wheel = repair(info)
    if wheel.stat().st_size > MAX_BYTES:
        sys.exit(f"the wheel has {wheel.stat().st_size} bytes, and the limit is {MAX_BYTES}")
    if not onednn:
        return [wheel]
    # auditwheel would demand oneDNN's libstdc++ of the system, although the wheel has its own.
    _, version, tag = wheel.stem.split("-", 2)
    return [wheel, pack(describe_onednn(second_stage, version), zipfile.ZIP_DEFLATED, tag)]


def main() -> None:
    parser = argparse.ArgumentParser(prog="tools/dev wheel", description=__doc__)
    parser.add_argument("folder", type=Path, metavar="FOLDER")
    layout = parser.add_mutually_exclusive_group()
    layout.add_argument(
        "--onednn", action="store_true", help="also write the wheel behind the extra qopt[onednn]"
    )
    layout.add_argument(
        "--shared-mlir",
        action="store_true",
        help="use the system's LLVM, MLIR and small libraries, as a host with qopt/mlir.h needs",
    )
    arguments = parser.parse_args()
    try:
        arguments.folder.mkdir(parents=True, exist_ok=True)
        # A finished wheel is only renamed, so no half-written one can remain.
        with tempfile.TemporaryDirectory(prefix=".qopt-", dir=arguments.folder.resolve()) as work:
            for wheel in make_wheels(Path(work), arguments.onednn, arguments.shared_mlir):
                print(wheel.replace(arguments.folder / wheel.name))
    except OSError as error:
        sys.exit(f"tools/dev wheel: {error}")


if __name__ == "__main__":
    main()
