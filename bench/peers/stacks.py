"""Models as other projects' tools write them. Each file is made once and kept."""

import importlib.util
import shutil
import subprocess
import sys
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from bench.spec import BUILD, AbsentError

DECODER = "HuggingFaceTB/SmolLM2-135M-Instruct"
DECODER_FILES = (
    "config.json",
    "generation_config.json",
    "model.safetensors",
    "tokenizer.json",
    "tokenizer_config.json",
)
LAYERS, KEY_HEADS, DEPTH = 30, 3, 64
TO_LINALG = (
    "--torch-onnx-to-torch-backend-pipeline",
    "--torch-backend-to-linalg-on-tensors-backend-pipeline",
)

Feed = dict[str, NDArray[Any]]


def folder_of(package: str) -> Path:
    found = importlib.util.find_spec(package)
    if not found or not found.submodule_search_locations:
        raise AbsentError(f"{package} is not installed")
    return Path(found.submodule_search_locations[0])


def run(*command: str | Path) -> None:
    result = subprocess.run(command, capture_output=True, text=True)
    if result.returncode:
        raise RuntimeError(f"{command[0]} failed: {result.stderr[-2000:]}")


def as_linalg(model: Path) -> Path:
    """What torch-mlir, within IREE's compiler, makes of an ONNX model."""
    path = model.with_suffix(".mlir")
    if not path.exists():
        tool, part = folder_of("iree") / "compiler/_mlir_libs/iree-opt", path.with_suffix(".part")
        importer = "iree.compiler.tools.import_onnx"
        run(sys.executable, "-m", importer, model, "--opset-version=20", "-o", part)
        run(tool, *TO_LINALG, part, "-o", path)
        part.unlink()
    return path


def int4_decoder() -> Path:
    """SmolLM2 from the builder of onnxruntime-genai, with its defaults for int4 on a CPU."""
    from huggingface_hub import hf_hub_download

    folder = BUILD / "bench" / "smollm2-genai"
    if not folder.exists():
        builder, part = (
            folder_of("onnxruntime_genai") / "models/builder.py",
            folder.with_suffix(".part"),
        )
        source = [Path(hf_hub_download(DECODER, name)) for name in DECODER_FILES][-1].parent
        shutil.rmtree(part, ignore_errors=True)
        options = ("-p", "int4", "-e", "cpu", "--extra_options", "hf_token=false")
        run(sys.executable, builder, "-i", source, "-o", part, "-c", part / "cache", *options)
        part.rename(folder)
    return folder / "model.onnx"


def prompt(text: str) -> Feed:
    """The decoder's inputs for its first call, in the order of its graph."""
    from tokenizers import Tokenizer

    ids = Tokenizer.from_file(str(int4_decoder().with_name("tokenizer.json"))).encode(text).ids
    names = [f"past_key_values.{i}.{kind}" for kind in ("key", "value") for i in range(LAYERS)]
    return {
        "input_ids": np.array([ids]),
        "attention_mask": np.ones((1, len(ids)), np.int64),
        **dict.fromkeys(names, np.zeros((1, KEY_HEADS, 0, DEPTH), np.float32)),
    }


def next_feed(feed: Feed, outputs: list[NDArray[Any]]) -> Feed:
    """The inputs for the likeliest token after a call."""
    mask = np.ones((1, feed["attention_mask"].shape[1] + 1), np.int64)
    return dict(zip(feed, [outputs[0][:, -1:].argmax(-1), mask, *outputs[1:]], strict=True))
