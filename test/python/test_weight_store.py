"""Weights are held once, however many modules read them, and saving them copies none."""

import ctypes
import functools
import gc
import os
import shutil
import subprocess

import pytest
import torch
from torch import nn

import qopt
from tool_support import BUILD
from torch_checks import export

WIDTH = 2048
MATRIX_BYTES = WIDTH * WIDTH * 4

assert_close = functools.partial(torch.testing.assert_close, rtol=1e-4, atol=1e-5)


def kibibytes(field):
    with open("/proc/self/status") as status:
        return next(int(line.split()[1]) for line in status if line.startswith(field))


def resident_bytes():
    gc.collect()
    ctypes.CDLL(None).malloc_trim(0)
    return kibibytes("RssAnon") << 10


class Gated(nn.Module):
    """Two of its matrices are merged before they are packed, and the third is packed directly."""

    def __init__(self, width=WIDTH):
        super().__init__()
        self.gate, self.up, self.down = (nn.Linear(width, width, bias=False) for _ in range(3))
        self.requires_grad_(False)

    def forward(self, x):
        return self.down(self.gate(x).relu() * self.up(x))


def test_more_shapes_add_no_copy():
    model = Gated(2 * WIDTH)
    fast = torch.compile(model, backend="qopt", dynamic=False)
    with torch._dynamo.config.patch(recompile_limit=16):
        for rows in range(1, 11):
            x = torch.randn(rows, 2 * WIDTH)
            assert_close(fast(x), model(x))
            if rows == 1:
                first = resident_bytes()
    # Each shape has its own code and MLIR context, which together are less than one matrix.
    assert resident_bytes() - first < 4 * MATRIX_BYTES


def test_one_changed_element_is_a_new_weight():
    model, x = Gated(256), torch.ones(1, 256)
    modules = []
    for index in (0, 12_345, -1):
        model.down.weight.view(-1)[index] += 1000
        model.gate.weight.abs_()
        modules.append((qopt.compile(export(model, [x])), model(x)))
    for module, expected in modules:
        assert_close(module(x), expected)


def test_a_shared_weight_lives_as_long_as_its_last_module():
    model, x = Gated(), torch.randn(1, WIDTH)
    first, second = (qopt.compile(export(model, [x])) for _ in range(2))
    both = resident_bytes()
    del first
    assert both - resident_bytes() < 2 * MATRIX_BYTES
    assert_close(second(x), model(x))
    del second
    assert both - resident_bytes() > 2 * MATRIX_BYTES


def test_tied_weights_in_a_file_outlast_their_first_packing(tmp_path):
    model = nn.Sequential(nn.Embedding(512, 512), nn.Linear(512, 512), nn.Linear(512, 512))
    nn.init.normal_(model[0].weight, std=512**-0.5)
    model[1].weight = model[0].weight
    model[2].weight = nn.Parameter(model[0].weight.detach().t())
    tokens = torch.tensor([0, 200, 511])
    torch.export.save(torch.export.export(model, (tokens,)), tmp_path / "m.pt2")
    assert_close(qopt.compile(tmp_path / "m.pt2")(tokens), model(tokens).detach())


def test_saving_copies_no_weights(tmp_path):
    model, x = Gated(2 * WIDTH), torch.randn(1, 2 * WIDTH)
    module = qopt.compile(export(model, [x]))
    resident_bytes()
    before = kibibytes("VmRSS")
    with open("/proc/self/clear_refs", "w") as peak:
        peak.write("5")
    module.save(tmp_path / "m.so")
    assert (kibibytes("VmHWM") - before) << 10 < 3 * 4 * MATRIX_BYTES / 4
    assert sorted(os.listdir(tmp_path)) == ["m.h", "m.so"]
    assert_close(qopt.compile(tmp_path / "m.so")(x), model(x))


@pytest.mark.parametrize("linker", ["ld.lld-22", "ld"])
def test_either_linker_makes_a_library_that_survives_strip(linker, tmp_path):
    if not shutil.which(linker) or not shutil.which("strip"):
        pytest.skip(f"needs {linker} and strip")
    model, x = Gated(96), torch.randn(2, 96)
    torch.export.save(torch.export.export(model, (x,)), tmp_path / "m.pt2")
    (tmp_path / linker).symlink_to(shutil.which(linker))
    command = [BUILD / "bin/qopt-compile", tmp_path / "m.pt2", "-o", tmp_path / "m.so"]
    subprocess.run(command, env={**os.environ, "PATH": str(tmp_path)}, check=True)
    assert_close(qopt.compile(tmp_path / "m.so")(x), model(x))
    subprocess.run(["strip", tmp_path / "m.so"], check=True)
    assert_close(qopt.compile(tmp_path / "m.so")(x), model(x))
