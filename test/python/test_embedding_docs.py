"""The examples and lists in docs/embedding.md, docs/extending.md and docs/onnx.md."""

import re
import shlex

from test_docs import blocks
from tool_support import BUILD, ROOT, run, tool

EMBEDDING, EXTENDING, ONNX = (
    ROOT / f"docs/{page}.md" for page in ("embedding", "extending", "onnx")
)


def test_the_c_example_reads_the_mlir_example(tmp_path):
    model, program = tmp_path / "model.mlir", tmp_path / "example"
    model.write_text(blocks(EMBEDDING, "mlir")[0])
    program.with_suffix(".c").write_text(blocks(EMBEDDING, "c")[0])
    flags = [f"-I{ROOT}/include", f"-I{BUILD}/include", f"-L{BUILD}/lib", f"-Wl,-rpath,{BUILD}/lib"]
    run("clang-22", program.with_suffix(".c"), "-o", program, *flags, "-lqopt", "-lqopt_runtime")
    assert run(program, model) == "arg0: i8\narg1: f32\narg2: f32\n"
    assert "cannot tell the format" in run(program, program, status=1)

    tool("opt", model, "--qopt-optimize", "-o", tmp_path / "optimized.mlir")
    irdl = f"--irdl-file={ROOT}/dialect/qopt.irdl.mlir"
    assert "qopt.linear" in run("mlir-opt-22", irdl, tmp_path / "optimized.mlir")
    tool("opt", model, "--qopt-optimize", "--qopt-expand", "-o", tmp_path / "expanded.mlir")
    assert "linalg.generic" in run("mlir-opt-22", tmp_path / "expanded.mlir")


def test_the_pattern_example(tmp_path):
    for language in ("mlir", "pdll"):
        (tmp_path / f"example.{language}").write_text(blocks(EXTENDING, language)[0])
    commands = [
        shlex.split(line, comments=True) for line in blocks(EXTENDING, "sh")[0].splitlines()
    ]
    report, check = (run(BUILD / "bin" / name, *rest, cwd=tmp_path) for name, *rest in commands)
    assert "double-by-adding" in report and "bit-identical" in check


def test_quoted_code_and_paths_exist():
    sources = ["import/onnx/activations.c", "runtime/format.c"]
    for quote, source in zip(blocks(EXTENDING, "c"), sources, strict=True):
        assert quote in (ROOT / source).read_text()
    paths = re.findall(r"`(\w+/[\w./]*)`", EXTENDING.read_text())
    assert paths and [path for path in paths if not (ROOT / path).exists()] == []


def test_the_onnx_example(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    exec(blocks(ONNX, "python")[0], {})
    assert ".dot-i" in capsys.readouterr().out


def test_the_onnx_operators_listed_are_those_in_the_tables():
    sources = "".join(path.read_text() for path in (ROOT / "import/onnx").glob("*.c"))
    tables = "".join(re.findall(r"const onnx_operator \w+\[\] = .*?};", sources, re.DOTALL))
    entries = re.findall(r'{"([\w.]+)"', tables)
    standard, others = (
        set(re.findall(r"`([A-Z]\w*)`", table))
        for table in re.findall(r"\| (?:Family|Written by) .*?\n\n", ONNX.read_text(), re.DOTALL)
    )
    others = {name if name.startswith("Simplified") else f"com.microsoft.{name}" for name in others}
    assert sorted(standard | others) == sorted(entries)
