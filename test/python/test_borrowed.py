"""Files and memory that change under a module, and outputs that would replace a user's file."""

import ctypes
import os
import shutil

import numpy as np
import onnx
import pytest
import torch
from torch import nn

import qopt
from qopt import _native, _tensors
from tool_support import BUILD, SQUARE, run, tool
from torch_checks import assert_close, export

TOKENS = torch.tensor([1, 5, 60])


def model_of(rows=64):
    """Its matrix is packed, and its table and its bias are read as they are."""
    return nn.Sequential(nn.Embedding(rows, 32), nn.Linear(32, 32)).requires_grad_(False)


def save_pt2(model, path):
    torch.export.save(torch.export.export(model, (TOKENS,)), path)
    return path


@pytest.mark.parametrize("rows", [64, 530_000], ids=["copied", "mapped"])
def test_loading_a_path_again_gives_the_new_library(rows, tmp_path):
    models, modules = [model_of(rows), model_of(rows)], []
    for model in models:
        qopt.compile(export(model, [TOKENS])).save(tmp_path / "m.so")
        modules.append(qopt.compile(tmp_path / "m.so"))
    with open("/proc/self/maps") as maps:
        assert (str(tmp_path / "m.so") in maps.read()) == (rows > 64)
    for model, module in zip(models, modules, strict=True):
        assert_close(module(TOKENS), model(TOKENS))


def test_writing_into_a_loaded_library(tmp_path):
    old, new = model_of(), model_of()
    qopt.compile(export(old, [TOKENS])).save(tmp_path / "m.so")
    qopt.compile(export(new, [TOKENS])).save(tmp_path / "new.so")
    module = qopt.compile(tmp_path / "m.so")
    shutil.copyfile(tmp_path / "new.so", tmp_path / "m.so")
    assert_close(qopt.compile(tmp_path / "m.so")(TOKENS), new(TOKENS))
    os.truncate(tmp_path / "m.so", 0)
    assert_close(module(TOKENS), old(TOKENS))


def test_a_module_does_not_follow_its_archive(tmp_path, options):
    old = model_of()
    module = qopt.compile(save_pt2(old, tmp_path / "m.pt2"), **options)
    save_pt2(model_of(), tmp_path / "m.pt2")
    assert_close(module(TOKENS), old(TOKENS))
    os.truncate(tmp_path / "m.pt2", 0)
    module.save(tmp_path / "m.so")
    for each in (module, qopt.compile(tmp_path / "m.so")):
        assert_close(each(TOKENS), old(TOKENS))


def save_onnx(folder, addend):
    port = onnx.helper.make_tensor_value_info
    graph = onnx.helper.make_graph(
        [onnx.helper.make_node("Add", ["x", "w"], ["y"])],
        "add",
        [port("x", onnx.TensorProto.FLOAT, addend.shape)],
        [port("y", onnx.TensorProto.FLOAT, addend.shape)],
        [onnx.numpy_helper.from_array(addend, "w")],
    )
    model = onnx.helper.make_model(graph)
    onnx.save(model, folder / "m.onnx", save_as_external_data=True, location="m.data")
    return folder / "m.onnx"


def test_a_module_does_not_follow_external_data(tmp_path, options):
    addend = np.arange(4096, dtype=np.float32)
    module = qopt.compile(save_onnx(tmp_path, addend), **options)
    os.truncate(tmp_path / "m.data", 0)
    np.testing.assert_array_equal(module(addend), 2 * addend)


@pytest.mark.parametrize("reference", [False, True])
def test_a_module_does_not_follow_an_exported_programs_weights(reference, tmp_path):
    model = model_of()
    module, expected = qopt.compile(export(model, [TOKENS]), reference=reference), model(TOKENS)
    for weight in model.parameters():
        weight.mul_(2)
    assert_close(module(TOKENS), expected)
    for weight in model.parameters():
        weight.untyped_storage().resize_(0)
    module.save(tmp_path / "m.so")
    assert_close(qopt.compile(tmp_path / "m.so")(TOKENS), expected)


def test_an_update_that_another_input_would_see_is_refused(options):
    module = qopt.compile(
        export(lambda x, y: x.add_(1) + y, [torch.ones(4), torch.ones(4)]), **options
    )
    both = torch.zeros(8)
    for other in (both[:4], both[3:7], both[::2], both.numpy()[6::-2]):
        with pytest.raises(qopt.InvalidArgumentError, match="is written, but shares memory with"):
            module(both[:4], other)
    assert module(both[:4], both[4:]).tolist() == [1] * 4


def test_an_output_may_lie_over_an_input():
    module = qopt.compile(export(lambda x: x.T.contiguous(), [torch.ones(40, 40)]))
    x = torch.arange(1600.0).view(40, 40)
    expected, tensor = x.T.clone(), ctypes.byref(_tensors.borrow(x).tensor)
    _native.runtime().qopt_entry_call(module._code.entry, tensor, 1, tensor, 1)
    assert torch.equal(x, expected)


def test_no_output_replaces_an_input(tmp_path):
    model = save_onnx(tmp_path, np.arange(4096, dtype=np.float32))
    (tmp_path / "link.so").symlink_to(model)
    before = {path: path.read_bytes() for path in tmp_path.iterdir()}
    for arguments in (
        ["-o", model],
        ["-o", tmp_path / "link.so"],
        ["-o", tmp_path / "m.data", "--emit=object"],
        ["-o", model, "--emit=mlir"],
        ["-o", tmp_path / "m.so", f"--report={model}"],
        ["-o", tmp_path / "m.so", f"--report={tmp_path}/m.so"],
    ):
        assert "would replace" in tool("compile", model, *arguments, status=1)
    assert "would replace" in tool("run", model, f"--report={model}", status=1)
    with pytest.raises(qopt.InvalidArgumentError, match="would replace"):
        qopt.compile(model).save(model)
    assert {path: path.read_bytes() for path in tmp_path.iterdir()} == before


def test_an_archive_is_not_replaced_by_its_library(tmp_path):
    before = (model := save_pt2(model_of(), tmp_path / "m.pt2")).read_bytes()
    assert "m.pt2: the output would replace" in tool("compile", model, "-o", model, status=1)
    assert model.read_bytes() == before


def test_only_a_header_of_qopts_is_replaced(tmp_path):
    (tmp_path / "square.mlir").write_text(SQUARE)
    module, header = qopt.compile(tmp_path / "square.mlir"), tmp_path / "model.h"
    header.write_text("int mine;\n")
    with pytest.raises(qopt.InvalidArgumentError, match=r"model\.h, which qopt did not write"):
        module.save(tmp_path / "model.so")
    assert header.read_text() == "int mine;\n"
    assert not (tmp_path / "model.so").exists()
    header.write_text("// Written by qopt 0.1.0, for CPUs with avx2.\n")
    module.save(tmp_path / "model.so")
    assert "model_module(void)" in header.read_text()


def test_a_library_holds_no_path_of_this_machine(tmp_path):
    (tmp_path / "square.mlir").write_text(SQUARE)
    tool("compile", tmp_path / "square.mlir", "-o", tmp_path / "model.so")
    assert "[$ORIGIN]" in run("llvm-readelf-22", "-d", tmp_path / "model.so")
    assert os.fsencode(BUILD.resolve()) not in (tmp_path / "model.so").read_bytes()
