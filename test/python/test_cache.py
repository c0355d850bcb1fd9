"""The disk cache of machine code, and the progress line."""

import os
import pty
import select
import signal
import subprocess
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import qopt
from tool_support import BUILD, SQUARE, tool

X = np.arange(6, dtype=np.float32).reshape(2, 3)


@pytest.fixture
def cache(tmp_path, monkeypatch):
    monkeypatch.setenv("QOPT_CACHE_DIR", str(tmp_path / "deep" / "cache"))
    return tmp_path / "deep" / "cache"


@pytest.fixture
def square(tmp_path):
    (tmp_path / "square.mlir").write_text(SQUARE)
    return tmp_path / "square.mlir"


def run_square(path, **options):
    np.testing.assert_array_equal(qopt.compile(path, **options)(X), X * X)


def test_other_weights_share_an_entry(cache, tmp_path):
    path, kind, files = tmp_path / "scale.mlir", "tensor<2x3xf32>", []
    for weights in (X + 1, X - 7):
        path.write_text(f"""func.func @main(%x: {kind}) -> {kind} {{
            %w = arith.constant dense<{weights.tolist()}> : {kind}
            %y = arith.mulf %x, %w : {kind}
            return %y : {kind} }}""")
        np.testing.assert_array_equal(qopt.compile(path)(X), X * weights)
        (entry,) = cache.iterdir()
        files.append(entry.stat().st_ino)
    assert files[0] == files[1], "the entry was written again"


def test_other_code_does_not(cache, square):
    run_square(square, cpu="portable")
    square.write_text(SQUARE.replace("mulf", "addf"))
    np.testing.assert_array_equal(qopt.compile(square, cpu="portable")(X), X + X)
    assert len(list(cache.iterdir())) == 2
    isa = qopt.compile(square).report.to_dict()["isa"]
    assert len(list(cache.iterdir())) == 2 + (isa != "portable")


def test_damaged_entries_are_replaced(cache, square):
    run_square(square)
    (entry,) = cache.iterdir()
    good = entry.read_bytes()
    flipped = good[:200] + bytes([good[200] ^ 1]) + good[201:]
    for bad in (b"", good[:20], good[:-1], flipped, good.replace(b"code 1", b"code 2")):
        entry.write_bytes(bad)
        run_square(square)
        assert entry.read_bytes() == good


def test_concurrent_writers(cache, square):
    with ThreadPoolExecutor(6) as pool:
        assert len(set(pool.map(lambda _: tool("run", square), range(6)))) == 1
    assert len(list(cache.iterdir())) == 1


def test_old_entries_and_abandoned_writes_go(cache, square):
    cache.mkdir(0o700, parents=True)
    ages = {f"{'a' * 64}.code": 9000, f"{'b' * 64}.code": 8000, "notes.txt": 9000}
    ages |= {f"{'c' * 64}.code.1-0.tmp": 9000, f"{'d' * 64}.code.1-0.tmp": 5}
    for name, age in ages.items():
        (cache / name).touch()
        os.truncate(cache / name, 200 << 20)
        os.utime(cache / name, (0, time.time() - age))
    run_square(square)
    assert [name[0] for name in ages if (cache / name).exists()] == ["b", "n", "d"]


def test_where_it_is(square, tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path / "home"))
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "xdg"))
    shared = tmp_path / "shared"
    shared.mkdir()
    shared.chmod(0o777)
    for unusable in ("", square / "below-a-file", shared):
        monkeypatch.setenv("QOPT_CACHE_DIR", str(unusable))
        run_square(square)
    assert not list(tmp_path.rglob("*.code"))
    for variable, folder in (
        ("QOPT_CACHE_DIR", "xdg/qopt"),
        ("XDG_CACHE_HOME", "home/.cache/qopt"),
    ):
        monkeypatch.delenv(variable)
        run_square(square)
        assert len(list((tmp_path / folder).glob("*.code"))) == 1


def test_a_long_step_shows_on_a_terminal(tmp_path):
    """Suspending the compiler, again and again, makes its steps long on any machine."""
    kind = "tensor<64xf32>"
    body = "".join(f"%{i + 1} = math.tanh %{i} : {kind}\n" for i in range(300))
    path = tmp_path / "long.mlir"
    path.write_text(f"func.func @main(%0: {kind}) -> {kind} {{ {body} return %300 : {kind} }}")
    reader, terminal = pty.openpty()
    command = [BUILD / "bin/qopt-compile", path, "--emit=object", "-o", tmp_path / "long.o"]
    with subprocess.Popen(command, stderr=terminal, env={**os.environ, "TERM": "xterm"}) as child:
        while child.poll() is None and not select.select([reader], [], [], 0.1)[0]:
            child.send_signal(signal.SIGSTOP)
            time.sleep(1.1)
            child.send_signal(signal.SIGCONT)
    os.close(terminal)
    shown = os.read(reader, 1 << 16).decode()
    os.close(reader)
    assert child.returncode == 0
    assert shown.startswith("\r\033[Kqopt: ")
    assert shown.endswith(" s\r\033[K")
