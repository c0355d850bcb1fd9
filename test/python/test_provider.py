"""qopt as an execution provider of ONNX Runtime."""

import concurrent.futures
import ctypes
import gc
import json
import re
import sys

import numpy as np
import onnx
import onnxruntime
import pytest

import qopt
from arrays import assert_same, floats, integers
from onnx_support import build, node, run_onnxruntime, save
from tool_support import BUILD, ROOT, run

pytestmark = pytest.mark.skipif(
    not (BUILD / "lib/libqopt_ort.so").exists(), reason="this build has no libqopt_ort"
)

# Telemetry queues an event for each error, which looks like a leak.
onnxruntime.disable_telemetry_events()


def parse(graph):
    return onnx.parser.parse_model(f'<ir_version: 10, opset_import: ["": 21]> main {graph}')


def open_session(model, threads=1, **settings):
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = threads, 4
    return qopt.onnxruntime.session(model.SerializeToString(), options, **settings)


def check(model, *feeds):
    """Returns the report."""
    session = open_session(model)
    for feed in feeds:
        assert_same(session.run(None, feed), run_onnxruntime(model, feed), 1e-5)
    return qopt.onnxruntime.report(session).to_dict()


def left_out(report):
    return [fallback["op"] for fallback in report["fallbacks"]]


def linear(columns=24):
    nodes = [node("DequantizeLinear", "codes step", "w"), node("MatMul", "x w", "product")]
    constants = {"codes": integers(np.int8, 256, columns), "step": np.float32(0.001)}
    return [*nodes, node("Relu", "product")], constants


def test_a_whole_model_with_external_data(tmp_path):
    nodes, constants = linear()
    model, feed = build(nodes, {"x": floats(3, 256)}, constants, dynamic="n"), {"x": floats(5, 256)}
    expected = run_onnxruntime(model, feed)
    session = qopt.onnxruntime.session(
        save(model, tmp_path, save_as_external_data=True), strict=True
    )
    assert_same(session.run(None, feed), expected, 1e-5)
    assert session.get_providers()[0] == "qopt"
    report = qopt.onnxruntime.report(session)
    assert [kernel["kind"] for kernel in report.to_dict()["kernels"]] == ["matmul"]
    assert "Fallbacks: 0" in str(report)


def test_a_weight_stays_with_its_product_after_a_node_that_is_left_out():
    nodes, constants = linear()
    nodes = [nodes[0], node("Neg", "input", "negated"), node("Atan", "negated", "x"), *nodes[1:]]
    report = check(build(nodes, {"input": floats(3, 256)}, constants), {"input": floats(3, 256)})
    assert left_out(report) == ["Atan"]
    assert [part["nodes"] for part in report["partitions"]] == [1, 3]
    assert report["kernels"][-1]["impl"].startswith("i8")


def test_a_computed_shape_serves_several_partitions():
    model = parse("""(float[b, n, 6] x) => (float[?, ?, ?, ?] y)
        <int64[2] heads = {2, 3}, int64[1] flat = {-1}> {
        front = Shape <end = 2> (x)
        shape = Concat <axis = 0> (front, heads)
        a = Reshape(x, shape)
        b = Exp(a)
        c = Atan(b)
        d = Reshape(c, flat)
        e = Neg(d)
        f = Atan(e)
        g = Reshape(f, shape)
        y = Softmax(g)
    }""")
    report = check(model, {"x": floats(2, 5, 6)}, {"x": floats(1, 3, 6)})
    assert left_out(report) == ["Atan", "Atan"]
    assert [part["compilations"] for part in report["partitions"]] == [1, 1, 1]


def test_lengths_that_depend_on_values():
    model = parse("""(float[n] x) => (float[?, ?] y) {
        positive = Relu(x)
        places = NonZero(positive)
        picked = Gather(x, places)
        y = Sqrt(picked)
    }""")
    report = check(model, {"x": floats(9)}, {"x": -np.ones(3, np.float32)})
    assert left_out(report) == ["NonZero"] and len(report["partitions"]) == 2


def test_subgraphs_read_the_values_around_them():
    model = parse("""(float[n] x, bool flag) => (float[n] y) {
        outer = Exp(x)
        y = If(flag) <then_branch = a () => (float[n] t) { t = Add(outer, x) },
                      else_branch = b () => (float[n] e) { e = Neg(outer) }>
    }""")
    report = check(model, *({"x": floats(4), "flag": np.array(flag)} for flag in (True, False)))
    assert left_out(report) == ["If"] and len(report["partitions"]) == 3


def test_an_initializer_that_is_an_input_can_be_replaced():
    model = parse(
        "(float[2] x, float[2] w) => (float[2] y) <float[2] w = {2, 3}> { y = Mul(x, w) }"
    )
    assert not left_out(check(model, {"x": floats(2)}, {"x": floats(2), "w": floats(2, seed=1)}))


BROADCAST = """(float[n] x, float[m] z) => (float[?] y) <float[3] w = {1, 2, 3}> {
    sum = Add(x, z)
    y = Concat <axis = 0> (sum, w)
}"""


def test_inputs_that_break_an_assumption_get_code_of_their_own():
    feeds = [{"x": floats(n), "z": floats(m)} for n, m in [(4, 4), (4, 1), (7, 1), (5, 5)]]
    assert check(parse(BROADCAST), *feeds)["partitions"][0]["compilations"] == 2


def test_a_requirement_is_found_before_the_outputs_are_made():
    model = parse("""(float[n] x) => (float[?] y) <int64[1] from = {2}, int64[1] to = {5}> {
        part = Slice(x, from, to)
        y = Neg(part)
    }""")
    assert check(model, {"x": floats(9)}, {"x": floats(1)})["partitions"][0]["compilations"] == 2


def test_wrong_inputs_fail_and_the_session_goes_on():
    session = open_session(parse(BROADCAST))
    with pytest.raises(Exception, match=r"qopt: .*the lengths 4 and 3 must be equal"):
        session.run(None, {"x": floats(4), "z": floats(3)})
    assert session.run(None, {"x": floats(4), "z": floats(4)})[0].shape == (7,)


def test_a_partition_with_too_many_sizes_is_split():
    inputs = {f"x{i}": floats(2) for i in range(66)}
    nodes = [node("Neg", name, f"y{name}") for name in inputs]
    model = build(nodes, inputs, outputs=" ".join(f"y{name}" for name in inputs))
    for port in model.graph.input:
        port.type.tensor_type.shape.dim[0].dim_param = port.name
    assert [part["nodes"] for part in check(model, inputs)["partitions"]] == [33, 33]


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"strict": True}, "Atan at '.*' would be left to ONNX Runtime: qopt has no such operator"),
        ({"cpu": "z80"}, "z80"),
        ({"disable": ["fuse", "nothing"]}, "no rewrite is named 'nothing'"),
    ],
)
def test_a_failure_fails_the_load(settings, message):
    with pytest.raises(Exception, match=message):
        open_session(parse("(float[n] x) => (float[n] y) { y = Atan(x) }"), **settings)


REGISTERING = """
import sys, numpy, onnxruntime
library, model, report = sys.argv[1:]
onnxruntime.register_execution_provider_library("any name", library)
devices = [device for device in onnxruntime.get_ep_devices() if device.ep_name == "qopt"]
for threads in (1, 3):
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = threads
    options.add_provider_for_devices(devices, {"report": f"{report}{threads}"})
    session = onnxruntime.InferenceSession(model, options)
    session.disable_fallback()
    x = numpy.ones(2, numpy.float32)
    assert session.run(None, {"x": x, "z": x})[0].tolist() == [2, 2, 1, 2, 3]
del session, options, devices
onnxruntime.unregister_execution_provider_library("any name")
assert "qopt" not in sys.modules
"""


def test_without_qopt_s_python_it_follows_the_session_s_threads(tmp_path):
    path = save(parse(BROADCAST), tmp_path)
    run(
        sys.executable,
        "-c",
        REGISTERING,
        qopt.onnxruntime.library_path(),
        path,
        tmp_path / "report",
    )
    for threads in (1, 3):
        assert json.loads((tmp_path / f"report{threads}").read_text())["threads"] == threads


def heap_bytes():
    """What malloc has handed out, in its heaps and in mappings of their own."""

    class Info(ctypes.Structure):
        _fields_ = (("counts", ctypes.c_size_t * 10),)

    mallinfo = ctypes.CDLL(None).mallinfo2
    mallinfo.restype = Info
    gc.collect()
    counts = mallinfo().counts
    return counts[4] + counts[7]


def growth(step, rounds):
    """The least that the heap grows by in one round. Caches fill up, but a leak recurs."""
    sizes = []
    for _ in range(rounds):
        step()
        sizes.append(heap_bytes())
    return min(np.diff(np.array(sizes, np.int64)))


def test_concurrent_runs_agree_and_leak_nothing():
    model = parse(BROADCAST)
    session = open_session(model, threads=2)
    feeds = [{"x": floats(n), "z": floats(m)} for n, m in [(999, 999), (999, 1), (1, 50)]]
    expected = [run_onnxruntime(model, feed)[0] for feed in feeds]

    def agrees(index):
        return np.array_equal(session.run(None, feeds[index % 3])[0], expected[index % 3])

    def step():
        assert all(pool.map(agrees, range(600)))

    with concurrent.futures.ThreadPoolExecutor(4) as pool:
        assert growth(step, 5) < 600 * 16
    assert qopt.onnxruntime.report(session).to_dict()["partitions"][0]["compilations"] == 3


def test_failed_loads_and_compilations_leak_nothing():
    nodes, constants = linear(columns=1024)
    model = build([*nodes, node("Atan", "y", "z")], {"x": floats(1, 256)}, constants)
    session = open_session(parse(BROADCAST))

    def step():
        with pytest.raises(Exception, match="would be left"):
            open_session(model, strict=True)  # It fails after the product has been compiled.
        with pytest.raises(Exception, match="must be equal"):
            session.run(None, {"x": floats(4), "z": floats(3)})

    assert growth(step, 5) < 4096


def test_the_examples_of_the_manual(tmp_path):
    page = (ROOT / "docs/onnxruntime.md").read_text()
    first, second = re.findall(r"```python\n(.*?)```", page, re.DOTALL)
    assert "NonZero" in run(sys.executable, "-c", first, cwd=tmp_path)
    run(sys.executable, "-c", second, cwd=tmp_path)
    assert len(json.loads((tmp_path / "report.json").read_text())["kernels"]) == 2
