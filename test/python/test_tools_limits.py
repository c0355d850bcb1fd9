"""The tools on ordinary but odd files, past their limits, and short of memory or disk."""

import resource
import signal
import subprocess

import numpy as np
import pytest

from tool_support import BUILD, ROOT, SQUARE, run, tool, write_identity


@pytest.fixture(autouse=True)
def _in_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def limited(kind, size, ignored=None):
    def apply():
        resource.setrlimit(kind, (size, size))
        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
        if ignored:
            signal.signal(ignored, signal.SIG_IGN)

    return {"preexec_fn": apply}


TWO_GIGABYTES = limited(resource.RLIMIT_AS, 2 << 30)


def check_header(path):
    folders = f"-I{ROOT}/include", f"-I{BUILD}/include"
    run("cc", "-fsyntax-only", "-Werror", *folders, "-include", path, "-xc", "/dev/null")


@pytest.mark.parametrize("name", ["M.MLIR", "my modèle.mlir", "./-a $(b);'c\".mlir"])
def test_windows_text_under_any_name(tmp_path, name):
    (tmp_path / name).write_bytes(("\ufeff// A note.\n" + SQUARE).replace("\n", "\r\n").encode())
    np.save("x.npy", np.float32([[1, 2, 3]]))
    tool("compile", name, "-o", f"{name}.so")
    assert "1, 4, 9" in tool("run", f"{name}.so", "--input", "x.npy")
    (header,) = tmp_path.glob("*.h")
    check_header(header)


def test_names_stay_text_in_the_header(tmp_path):
    (tmp_path / "m.mlir").write_text(SQUARE.replace('"x"', r'"*/ \0A#error \"\\"'))
    tool("compile", "m.mlir", "-o", "m.so")
    assert "#error" in (tmp_path / "m.h").read_text()
    check_header(tmp_path / "m.h")


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("module {" * 20000, "m.mlir:1:2056: error: brackets nest deeper than the limit of 256"),
        ("\n  %y = tensor.concat dim(-1) %x", "m.mlir:2:8: error: a concat's axis cannot be"),
        ('%y = "tensor.concat"(%x) <{dim = 0xFFFFFFFFFFFFFFFF}>', "axis cannot be negative"),
    ],
    ids=["nesting", "concat", "generic concat"],
)
def test_text_that_would_crash_mlir(tmp_path, text, cause):
    (tmp_path / "m.mlir").write_text(text)
    assert cause in tool("opt", "m.mlir", status=1, **TWO_GIGABYTES)


@pytest.mark.parametrize(
    ("shape", "cause"),
    [
        ("1x" * 9, "rank is above the limit of 8"),
        ("2147483648x" * 2, "more than the limit of 2^48 elements"),
        ("1048576x" * 2, "x: out of memory"),
    ],
)
def test_tensors_that_are_too_large(tmp_path, shape, cause):
    write_identity(tmp_path / "m.mlir", x=f"{shape}f32")
    assert cause in tool("run", "m.mlir", status=1, **TWO_GIGABYTES)


@pytest.mark.parametrize("way", [[], ["--reference"], ["--check"]])
def test_an_intermediate_that_does_not_fit(tmp_path, way):
    (tmp_path / "m.mlir").write_text("""
      !wide = tensor<65536x65536xf32>
      !thin = tensor<65536x1xf32>
      func.func @main(%a: !thin, %b: tensor<1x65536xf32>) -> !thin {
        %outer = "qopt.matmul"(%a, %b) : (!thin, tensor<1x65536xf32>) -> !wide
        %y = "qopt.matmul"(%outer, %a) : (!wide, !thin) -> !thin
        return %y : !thin
      }""")
    assert "cannot allocate" in tool("run", "m.mlir", *way, status=1, **TWO_GIGABYTES)


@pytest.mark.parametrize(
    "command",
    [
        "compile m.mlir -o old.so",
        "compile m.mlir --emit=asm -o old.s",
        "opt m.mlir --qopt-lower -o old.mlir",
        "run m.mlir --size rows=999 --output old.npy",
    ],
)
def test_a_full_disk_or_a_kill_spares_the_old_file(tmp_path, command):
    (tmp_path / "m.mlir").write_text(SQUARE)
    name, *arguments = command.split()
    old = tmp_path / arguments[-1]
    old.write_text("old")

    full = limited(resource.RLIMIT_FSIZE, 256, ignored=signal.SIGXFSZ)
    message = tool(name, *arguments, status=1, **full)
    assert old.name in message and "File too large" in message
    assert {path.name for path in tmp_path.iterdir()} == {"m.mlir", old.name}

    killed_in_a_write = limited(resource.RLIMIT_FSIZE, 256)
    status = subprocess.call([BUILD / f"bin/qopt-{name}", *arguments], **killed_in_a_write)
    assert status == -signal.SIGXFSZ
    assert old.read_text() == "old"
