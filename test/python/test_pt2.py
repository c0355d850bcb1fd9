"""Archives: reading them however they were zipped, and saying what is wrong with bad ones."""

import io
import json
import random
import zipfile

import pytest
import torch

import qopt
from torch_checks import assert_close, compare_all, export
from torch_models import MODELS

GRAPH, WEIGHTS = "model/models/model.json", "model/data/weights/model_weights_config.json"


class Layouts(torch.nn.Module):
    """Weights that are transposed, have gaps and offsets, and share their storage."""

    def __init__(self):
        super().__init__()
        storage = torch.randn(12, 16)
        self.layers = torch.nn.Sequential(torch.nn.Linear(12, 16))
        self.register_buffer("whole", storage)
        self.register_buffer("transposed", torch.randn(16, 12).t())
        self.register_buffer("gaps", storage[3:7, 1::2], persistent=False)

    def forward(self, x):
        with torch.no_grad():
            y = self.layers(x) + x @ self.whole + x @ self.transposed
        return y[:, 2:10].amax(0) * self.gaps, x.shape[0] * 2


@pytest.fixture(scope="module")
def saved(tmp_path_factory):
    """The model, and its archive's entries."""
    model, path = Layouts(), tmp_path_factory.mktemp("saved") / "model.pt2"
    rows = {0: torch.export.Dim("rows")}
    torch.export.save(export(model, [torch.randn(4, 12)], dynamic_shapes=(rows,)), path)
    with zipfile.ZipFile(path) as archive:
        return model, path, {name: archive.read(name) for name in archive.namelist()}


def write(path, entries, compression=zipfile.ZIP_STORED):
    with zipfile.ZipFile(path, "w", compression) as archive:
        for name, data in entries.items():
            archive.writestr(name, data)
    return path


def edited(entries, name, edit):
    document = json.loads(entries[name])
    edit(document)
    return {**entries, name: json.dumps(document)}


def save(tmp_path, *arguments, **keywords):
    torch.export.save(export(*arguments, **keywords), tmp_path / "model.pt2")
    return tmp_path / "model.pt2"


@pytest.mark.parametrize("name", MODELS)
def test_model(name, tmp_path, options):
    model, inputs = MODELS[name]()
    path = save(tmp_path, model, inputs, "functional" if "int8_dynamic" in name else "exported")
    with torch.no_grad():
        compare_all(qopt.compile(path, **options)(*inputs), model(*inputs), assert_close)


@pytest.mark.parametrize("zipped", ["original", "unaligned", "deflated", "no folder"])
def test_weights_in_any_layout_and_zip(zipped, saved, tmp_path, options):
    model, path, entries = saved
    if zipped == "no folder":
        entries = {name.removeprefix("model/"): data for name, data in entries.items()}
    if zipped != "original":
        path = write(tmp_path / "other.pt2", entries, zipfile.ZIP_DEFLATED * (zipped == "deflated"))
    x = torch.randn(7, 12)
    y, rows = qopt.compile(path, **options)(x)
    assert_close(y, model(x)[0])
    assert rows == 14


@pytest.mark.parametrize("route", ["exported", "functional"])
def test_a_written_buffer_is_an_argument_after_the_others(route, tmp_path, options):
    class Total(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.register_buffer("total", torch.zeros(3))

        def forward(self, x):
            self.total.add_(x)
            return self.total * x.neg_()

    module = qopt.compile(save(tmp_path, Total(), [torch.ones(3)], route), **options)
    x, total = torch.ones(3), torch.full((3,), 5.0)
    assert module(x, total).tolist() == [-6] * 3
    assert (x.tolist(), total.tolist()) == ([-1] * 3, [6] * 3)


def test_a_write_that_another_view_would_see_is_refused(tmp_path):
    def model(x):
        y = x + 1
        y[1:].zero_()
        return y

    with pytest.raises(qopt.UnsupportedError, match=r"another view.*run_decompositions"):
        qopt.compile(save(tmp_path, model, [torch.ones(3)]))


def test_unsupported_operators_are_counted(tmp_path):
    path = save(tmp_path, lambda x: x.cummin(0)[0].cummax(0)[0], [torch.ones(3)])
    with pytest.raises(qopt.UnsupportedError, match=r"aten\.cummin\.default at 'cummin'.*1 more"):
        qopt.compile(path)


def test_pickled_weights(tmp_path):
    with pytest.raises(qopt.UnsupportedError, match=r"'0\.weight' is pickled.*run_decompositions"):
        qopt.compile(save(tmp_path, *MODELS["int8_dynamic"]()))


def test_files_that_are_not_archives(saved, tmp_path):
    checkpoint, pickled = io.BytesIO(), io.BytesIO()
    torch.save({"x": torch.ones(1)}, checkpoint)
    torch.save({}, pickled, _use_new_zipfile_serialization=False)
    for data, message in [
        (b"", "is empty"),
        (b"hello", "not a .pt2 archive"),
        (pickled.getvalue(), "is a pickle"),
        (checkpoint.getvalue(), "checkpoint from torch.save"),
        (saved[1].read_bytes()[:3000], "truncated"),
    ]:
        (tmp_path / "bad.pt2").write_bytes(data)
        with pytest.raises(qopt.InvalidArgumentError, match=f"bad.pt2.*{message}"):
            qopt.compile(tmp_path / "bad.pt2")
    with pytest.raises(qopt.FileError, match=r"missing\.pt2"):
        qopt.compile(tmp_path / "missing.pt2")


def test_archives_that_are_wrong_inside(saved, tmp_path):
    entries, weight = saved[2], "model/data/weights/weight_0"

    def graph(edit):
        return edited(entries, GRAPH, lambda program: edit(program["graph_module"]["graph"]))

    def first_weight(**changes):
        return edited(
            entries,
            WEIGHTS,
            lambda w: w["config"]["layers.0.weight"]["tensor_meta"].update(changes),
        )

    for changed, message in [
        ({"serialized_exported_program.json": "{}"}, "legacy"),
        (graph(lambda g: g["inputs"].append(g["inputs"][0])), "two inputs are named"),
        ({"readme": ""}, "without models/model.json"),
        ({**entries, GRAPH: entries[GRAPH][:100]}, r"model.json:1:\d+: not valid JSON"),
        ({**entries, "model/byteorder": "big"}, "big-endian"),
        ({**entries, weight: entries[weight][:-4]}, "too few for 'layers.0.weight'"),
        ({k: v for k, v in entries.items() if k != weight}, "lacks data/weights/weight_0"),
        (first_weight(storage_offset={"as_int": -1}), "too few"),
        (first_weight(dtype=4), r"must be f32 \[16, 12\]"),
        (edited(entries, GRAPH, lambda p: p["schema_version"].update(major=9)), "version 9"),
        (graph(lambda g: g["tensor_values"].pop("x")), "does not describe 'x'"),
        (graph(lambda g: g["nodes"].reverse()), r"test_pt2.py:\d+.*defines the tensor"),
    ]:
        with pytest.raises(qopt.Error, match=message):
            qopt.compile(write(tmp_path / "bad.pt2", changed))


def test_a_failed_metadata_assertion(tmp_path):
    with zipfile.ZipFile(save(tmp_path, lambda x: x.half(), [torch.ones(3)])) as archive:
        entries = {name: archive.read(name) for name in archive.namelist()}
    entries[GRAPH] = entries[GRAPH].replace(b'"as_scalar_type": 7', b'"as_scalar_type": 13')
    with pytest.raises(
        qopt.InvalidArgumentError, match=r"is f32 \[3\], but the graph asserts bf16"
    ):
        qopt.compile(write(tmp_path / "bad.pt2", entries))


def test_damaged_graphs_fail_cleanly(saved, tmp_path):
    def places(document):
        for key in document if isinstance(document, dict) else range(len(document)):
            yield document, key
            if isinstance(document[key], dict | list):
                yield from places(document[key])

    choose, failures = random.Random(0).choice, 0
    for _ in range(150):
        program = json.loads(saved[2][GRAPH])
        container, key = choose(list(places(program["graph_module"]["graph"])))
        container[key] = choose([None, -1, 0, 3, 2**62, 1.5, "x", [], {}, [[]], {"as_int": 9}])
        path = write(tmp_path / "bad.pt2", {**saved[2], GRAPH: json.dumps(program)})
        try:
            qopt.compile(path, reference=True)
        except qopt.Error:
            failures += 1
    assert failures > 50
