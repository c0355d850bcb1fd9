"""The examples and the names in the manual are those of the product."""

import re

import pytest

from tool_support import ROOT, tool

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


def blocks(page, language):
    return re.findall(rf"```{language}\n(.*?)```", page.read_text(), re.DOTALL)


def test_the_dialect_example_runs(tmp_path):
    (tmp_path / "example.mlir").write_text(blocks(ROOT / "docs/dialect.md", "mlir")[0])
    assert "bit-identical" in tool("run", tmp_path / "example.mlir", "--check")


def test_the_architecture_page_shows_real_ir(tmp_path):
    """Each block of IR follows the command that prints it. `...` and line ends skip text."""
    page = ROOT / "docs/architecture.md"
    (tmp_path / "0.mlir").write_text(blocks(page, "mlir")[0])
    steps = re.findall(r"```mlir\n// qopt-opt (.*?)\n(.*?)```", page.read_text(), re.DOTALL)
    assert len(steps) == len(blocks(page, "mlir")) - 1 > 0
    for i, (passes, shown) in enumerate(steps):
        source, result = tmp_path / f"{i}.mlir", tmp_path / f"{i + 1}.mlir"
        tool("opt", source, "--cpu=avx2", *passes.split(), "-o", result)
        rest = result.read_text()
        for piece in filter(None, map(str.strip, re.split(r"\.\.\.|\n", shown))):
            assert piece in rest, passes
            rest = rest.partition(piece)[2]


def test_the_readme_example_runs(capsys):
    exec(blocks(ROOT / "README.md", "python")[1], {})
    assert "i4.dot-" in capsys.readouterr().out


def test_every_listed_rewrite_can_be_disabled(tmp_path):
    rows = re.findall(r"^\| (`.*?) \|", (ROOT / "docs/passes.md").read_text(), re.MULTILINE)
    names = re.findall(r"`([a-z0-9-]+)`", " ".join(rows))
    assert "concat-linear" in names
    (tmp_path / "empty.mlir").write_text("")
    tool("opt", tmp_path / "empty.mlir", f"--disable-rewrite={','.join(names)}")


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    targets = re.findall(r"\]\((?!https?:)([^)#]+)", page.read_text())
    assert [target for target in targets if not (page.parent / target).exists()] == []


def test_the_performance_page_has_every_stored_result(monkeypatch):
    monkeypatch.syspath_prepend(ROOT)
    from bench import page, stored

    text = page.PAGE.read_text()
    assert page.with_tables(text) == text, "run python -m bench.page"
    assert set(page.PLACE.findall(text)) == {path.stem for path in stored.FOLDER.iterdir()}
    row = {"qopt": "1 ms", "qopt export": "1 µs", "ceiling: read": "1 µs", "slow": "1 s"}
    assert page.verdict(row | {"near": "950 µs"}) == "tie with near"
    assert page.verdict({"qopt": "10 tokens/s", "peer": "20 tokens/s"}) == "0.50× peer"
