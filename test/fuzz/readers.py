"""Runs libFuzzer on the readers. It starts from the files that the tests make."""

import argparse
import hashlib
import json
import os
import re
import subprocess
import sys
import tempfile
import zipfile
from pathlib import Path
from unittest import mock

from tool_support import BUILD, ROOT

CORPUS, FAILURES = BUILD / "corpus", BUILD / "failures"
READERS = ["mlir", "pt2", "aten", "onnx", "npy", "safetensors", "descriptor"]
TESTS = "test_aten or test_pt2 or test_onnx or test_tools_tensor_files"
MAX_BYTES = 1 << 16


def keep(reader, data, name=None):
    if len(data) <= MAX_BYTES:
        (CORPUS / reader).mkdir(parents=True, exist_ok=True)
        (CORPUS / reader / hashlib.sha1(name or data).hexdigest()).write_bytes(data)


def keep_lit_functions():
    for path in ROOT.glob("test/**/*.mlir"):
        for part in path.read_text().split("// -----"):
            head, *functions = re.split(r"(?m)^(?=func\.func)", re.sub(r"//.*\n", "\n", part))
            for function in functions:
                keep("mlir", (head + function).encode())


def keep_nodes(text):
    """A graph for each operator and set of arguments, so that mutations are likely to reach it."""
    document = json.loads(text)
    whole = document["graph_module"]["graph"]
    for node in whole["nodes"]:
        node.pop("metadata", None)
        used, made = (
            re.findall(r'"as_tensor": {"name": "(.*?)"', json.dumps(node[key]))
            for key in ("inputs", "outputs")
        )
        graph = {
            "inputs": [{"as_tensor": {"name": name}} for name in dict.fromkeys(used)],
            "outputs": node["outputs"],
            "nodes": [node],
            "tensor_values": {name: whole["tensor_values"][name] for name in used + made},
            "sym_int_values": whole["sym_int_values"],
        }
        kind = [node["target"], *((each["name"], *each["arg"]) for each in node["inputs"])]
        alone = document | {"graph_module": {"graph": graph, "signature": {}}}
        keep("aten", json.dumps(alone).encode(), name=repr(kind).encode())


def keep_files_of_tests():
    import pytest

    from qopt._program import Program

    read_aten = Program.read_aten

    def keep_and_read(program, name, text, constants):
        keep_nodes(text)
        read_aten(program, name, text, constants)

    spy = mock.patch.object(Program, "read_aten", keep_and_read)
    with tempfile.TemporaryDirectory() as folder, spy:
        pytest.main(["-q", f"--basetemp={folder}", "-k", TESTS])
        for path in Path(folder).rglob("*.*"):
            if path.suffix[1:] in READERS and path.is_file():
                keep(path.suffix[1:], path.read_bytes())
            if path.suffix == ".pt2" and zipfile.is_zipfile(path):
                keep("pt2", without_extras(path))


def without_extras(path):
    """Mutations of the entries that qopt never opens would be wasted."""
    with tempfile.TemporaryFile() as file:
        with zipfile.ZipFile(path) as old, zipfile.ZipFile(file, "w") as new:
            for name in old.namelist():
                if re.search("/(models|data/weights|data/constants)/|archive_", name):
                    new.writestr(name, old.read(name))
        file.seek(0)
        return file.read()


def keep_descriptors():
    from qopt._torch.quantizers import ValueQuantizer

    for kind in ValueQuantizer.__subclasses__():
        keep("descriptor", kind().to_text().encode())


def fuzz(reader, seconds):
    """Returns whether no input crashed, hung or leaked."""
    FAILURES.mkdir(exist_ok=True)
    command = [
        *(BUILD / "bin/qopt-fuzz-readers", CORPUS / reader, f"-max_total_time={seconds}"),
        *(
            f"-max_len={MAX_BYTES}",
            "-timeout=20",
            "-entropic_scale_per_exec_time=1",
            f"-artifact_prefix={FAILURES}/{reader}-",
        ),
    ]
    environment = {**os.environ, "QOPT_READER": reader}
    result = subprocess.run(command, env=environment, stderr=subprocess.PIPE, errors="replace")
    lines = [line for line in result.stderr.splitlines() if not re.match(r'#\d|\t|"', line)]
    print(f"{reader}:", *lines[-60 if result.returncode else -1 :], sep="\n  ", flush=True)
    return result.returncode == 0


def main():
    parser = argparse.ArgumentParser("tools/dev fuzz-readers", description=__doc__)
    parser.add_argument("readers", nargs="*", choices=READERS, help="all by default")
    parser.add_argument("--seconds", type=int, default=600, help="for each (default: 600)")
    arguments = parser.parse_args()
    if not all((CORPUS / reader).exists() for reader in READERS):
        keep_lit_functions()
        keep_files_of_tests()
        keep_descriptors()
    failed = [each for each in arguments.readers or READERS if not fuzz(each, arguments.seconds)]
    sys.exit(f"failed: {' '.join(failed)}" if failed else 0)


if __name__ == "__main__":
    main()
