"""Small ONNX models, and comparing qopt with other implementations on them."""

import numpy as np
import onnx
import onnxruntime
from onnx import helper, numpy_helper
from onnx.reference import ReferenceEvaluator

import qopt
from arrays import assert_same


def node(op, inputs, outputs="y", **attributes):
    """Names are separated by spaces, and `_` leaves one out."""
    domain, _, op = op.rpartition(".")
    names = [["" if name == "_" else name for name in each.split()] for each in (inputs, outputs)]
    return helper.make_node(op, *names, domain=domain, **attributes)


def build(nodes, inputs, constants=None, opset=21, outputs=None, dynamic=()):
    """The first axes of the first input are named by `dynamic`."""
    ports = []
    for name, x in inputs.items():
        shape = [*dynamic, *x.shape[len(dynamic) :]] if not ports else x.shape
        ports.append(
            helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(x.dtype), shape)
        )
    names = outputs.split() if outputs else nodes[-1].output
    graph = helper.make_graph(
        nodes,
        "graph",
        ports,
        [helper.make_empty_tensor_value_info(name) for name in names],
        [numpy_helper.from_array(np.asarray(x), name) for name, x in (constants or {}).items()],
    )
    opsets = [helper.make_opsetid("", opset), helper.make_opsetid("com.microsoft", 1)]
    return helper.make_model(graph, opset_imports=opsets, ir_version=11)


def save(model, folder, **options):
    onnx.save(model, folder / "model.onnx", **options)
    return folder / "model.onnx"


def run_onnxruntime(model, inputs):
    """One operator at a time."""
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.intra_op_num_threads, options.log_severity_level = 1, 3
    return onnxruntime.InferenceSession(model.SerializeToString(), options).run(None, inputs)


def run_specification(model, inputs):
    """For the types and opsets that ONNX Runtime lacks."""
    return ReferenceEvaluator(model).run(None, inputs)


def check(folder, nodes, inputs, constants=None, tolerance=0, oracle=run_onnxruntime, **options):
    """Returns the kernels that ran."""
    model = build(nodes, inputs, constants, **options)
    module = qopt.compile(save(model, folder))
    found = module(*inputs.values())
    found = found if isinstance(found, tuple) else [found]
    assert_same(found, [np.asarray(y) for y in oracle(model, inputs)], tolerance)
    return module.report.to_dict()["kernels"]


def check_each(folder, nodes, inputs, constants=None, **options):
    """Every node's outputs are the model's."""
    outputs = " ".join(name for each in nodes for name in each.output)
    return check(folder, nodes, inputs, constants, outputs=outputs, **options)


def declined(module):
    """The reason for each rewrite that was declined, by its name."""
    rewrites = module.report.to_dict()["rewrites"]
    return {each["name"]: each["reason"] for each in rewrites if not each["applied"]}
