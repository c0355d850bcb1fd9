"""Runs ONNX's own node tests, as the installed onnx package generates them.

A test that qopt refuses is tried again with all inputs but the first as initializers, and then
with all of them, because shapes and axes must be constants. Fails if a test crashes or raises
anything but a refusal, or if a result differs that EXPLAINED does not cover.
"""

import argparse
import collections
import multiprocessing
import re
import sys
import tempfile
import warnings
from pathlib import Path

import numpy as np
import onnx
from onnx import numpy_helper
from onnx.backend.test.case import node

import qopt

# Why the tests whose names match a pattern may differ.
EXPLAINED = {
    r"cast(like)?_FLOAT(16)?_to_U?INT4": "ONNX leaves a float that is out of range undefined",
    r"logsoftmax_small_log_probability.*expanded": "the expanded graph itself rounds the sum to 1",
    r"attention_4d_causal_fp16_expanded": "ONNX's reference rounds a softmax's steps to f16",
}


def as_array(value):
    return (
        numpy_helper.to_array(value) if isinstance(value, onnx.TensorProto) else np.asarray(value)
    )


def with_initializers(model, inputs, first):
    """The inputs from number `first` on become initializers."""
    copy = onnx.ModelProto.FromString(model.SerializeToString())
    for port, x in zip(copy.graph.input[first:], inputs[first:], strict=True):
        copy.graph.initializer.append(numpy_helper.from_array(x, port.name))
    del copy.graph.input[first:]
    return copy


def difference(found, expected, case):
    """Says how they differ, or gives None. The tolerances are those of ONNX's own runner."""
    if found.dtype != expected.dtype or found.shape != expected.shape:
        return f"{found.dtype}{found.shape}, not {expected.dtype}{expected.shape}"
    if "float" not in found.dtype.name:
        return None if np.array_equal(found, expected) else "other integers"
    rtol = max(case.rtol, 2**-6) if found.dtype.name == "bfloat16" else case.rtol
    found, expected = found.astype(np.float64), expected.astype(np.float64)
    close = np.isclose(found, expected, rtol, case.atol, equal_nan=True)
    return None if close.all() else f"{found[~close][0]:.7g}, not {expected[~close][0]:.7g}"


def run_case(case, path):
    """Gives the outcome, and a detail."""
    ports = [*case.model.graph.input, *case.model.graph.output]
    if not all(port.type.HasField("tensor_type") for port in ports):
        return "refused", "it has sequences or optional values"
    inputs, outputs = ([as_array(x) for x in side] for side in case.data_sets[0])
    for first in dict.fromkeys([len(inputs), min(1, len(inputs)), 0]):
        onnx.save(with_initializers(case.model, inputs, first), path)
        try:
            module = qopt.compile(path)
        except qopt.UnsupportedError as error:
            reason = str(error).splitlines()[:2][-1].strip()
            continue
        found = module(*inputs[:first])
        found = found if isinstance(found, tuple) else [found]
        for y, expected in zip(found, outputs, strict=True):
            if problem := difference(y, expected, case):
                return "differs", problem
        return ("passed" if first == len(inputs) else "passed with initializers"), ""
    return "refused", re.sub(r" at '.*?':", ":", reason)


def work(cases, pipe):
    with tempfile.TemporaryDirectory() as folder:
        for case in cases:
            try:
                pipe.send(run_case(case, Path(folder, "model.onnx")))
            except qopt.Error as error:
                pipe.send(("failed", str(error)))


def outcomes(cases):
    """Runs them in another process, which is started again after a crash."""
    done, context = 0, multiprocessing.get_context("fork")
    while done < len(cases):
        receiver, sender = context.Pipe(duplex=False)
        worker = context.Process(target=work, args=(cases[done:], sender))
        worker.start()
        sender.close()
        for case in cases[done:]:
            done += 1
            try:
                yield case.name, *receiver.recv()
            except EOFError:
                yield case.name, "crashed", ""
                break
        worker.join()


def run(cases, lists_refusals):
    counts, refusals = collections.Counter(), collections.Counter()
    for name, outcome, detail in outcomes(cases):
        why = [why for pattern, why in EXPLAINED.items() if re.search(pattern, name)]
        if outcome == "differs" and why:
            outcome, detail = "differs, as explained", f"{detail}: {why[0]}"
        counts[outcome] += 1
        if outcome == "refused":
            refusals[detail] += 1
        elif not outcome.startswith("passed"):
            print(f"{name} {outcome}: {detail}", flush=True)
    for reason, count in refusals.most_common() if lists_refusals else ():
        print(f"{count:5} refused: {reason}")
    print(f"Of {len(cases)} node tests of onnx {onnx.__version__}:")
    for outcome, count in counts.most_common():
        print(f"{count:5} {outcome}")
    return counts["crashed"] + counts["failed"] + counts["differs"] == 0


def main():
    parser = argparse.ArgumentParser(prog="tools/dev fuzz onnx", description=__doc__)
    parser.add_argument("pattern", nargs="?", default="", help="run the tests whose names match")
    parser.add_argument("--refusals", action="store_true", help="count the refusals by reason")
    arguments = parser.parse_args()
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        cases = [c for c in node.collect_testcases(None) if re.search(arguments.pattern, c.name)]
    sys.exit(not run(cases, arguments.refusals))


if __name__ == "__main__":
    main()
