"""all-MiniLM-L6-v2 as ONNX Runtime's own tools quantize it. The files are made once and kept."""

import logging
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from bench.spec import BUILD

REPOSITORY = "Xenova/all-MiniLM-L6-v2"
KINDS = ("static", "dynamic", "4-bit", "4-bit-int8")
TEXT = """
A compiler turns a description of what to compute into instructions that a machine can follow.
The harbour was quiet that morning, and the fishing boats had not yet come back from the bay.
Simmer the lentils with onion and cumin until they are soft, then stir in a little lemon juice.
Interest rates rose for the third time this year, which made mortgages harder to afford.
"""


def download(name: str) -> str:
    from huggingface_hub import hf_hub_download

    return hf_hub_download(REPOSITORY, name)


def inputs(batch: int, length: int, start: int = 0) -> dict[str, NDArray[np.int64]]:
    """Rows of ordinary text, in the order of the model's inputs."""
    from tokenizers import Tokenizer

    tokenizer = Tokenizer.from_file(download("tokenizer.json"))
    tokenizer.no_padding()
    first, *words, last = tokenizer.encode(TEXT).ids
    ids = np.resize(np.roll(np.array(words, np.int64), -start), (batch, length))
    ids[:, 0], ids[:, -1] = first, last
    return {"input_ids": ids, "attention_mask": np.ones_like(ids), "token_type_ids": 0 * ids}


def quantize(kind: str, path: Path) -> None:
    import onnx
    from onnxruntime import quantization
    from onnxruntime.quantization.matmul_nbits_quantizer import MatMulNBitsQuantizer

    class Calibration(quantization.CalibrationDataReader):  # type: ignore[misc]
        batches = (inputs(2, 32, start) for start in range(0, 64, 16))

        def get_next(self) -> dict[str, NDArray[np.int64]] | None:
            return next(self.batches, None)

    model = onnx.load(download("onnx/model.onnx"))
    if kind == "static":
        # With every operator quantized, the result is 84% away from the unquantized one.
        quantization.quantize_static(model, path, Calibration(), op_types_to_quantize=["MatMul"])
    elif kind == "dynamic":
        quantization.quantize_dynamic(model, path)
    else:
        tool = MatMulNBitsQuantizer(model, accuracy_level=4 if kind == "4-bit-int8" else None)
        tool.process()
        onnx.save(tool.model.model, path)


def quantized(kind: str) -> Path:
    path = BUILD / "bench" / f"minilm-{kind}.onnx"
    if not path.exists():
        path.parent.mkdir(parents=True, exist_ok=True)
        logging.disable(logging.WARNING)
        quantize(kind, path.with_suffix(".part"))
        path.with_suffix(".part").rename(path)
    return path


def run_once(path: str | Path, feed: dict[str, NDArray[np.int64]]) -> NDArray[np.float32]:
    """The graph as written, one operator at a time. One thread leaves no pool spinning."""
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.add_session_config_entry("session.x64quantprecision", "1")  # Else sums may saturate.
    return np.asarray(onnxruntime.InferenceSession(path, options).run(None, feed)[0])
