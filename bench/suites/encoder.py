"""all-MiniLM-L6-v2 in int8, each contender quantizing in its own way. M is the tokens in a call."""

import copy
import functools
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import torch
import transformers
from torch import Tensor, nn
from torchao.quantization import Int8DynamicActivationInt8WeightConfig, quantize_

import qopt
from bench import pytorch
from bench.peers import minilm, ort
from bench.spec import AbsentError, Deferred, Role, Row, Settings, Target

MODEL = "sentence-transformers/all-MiniLM-L6-v2"
TOLERANCE = 0.25  # Of the largest output of the unquantized model.


class Encode(nn.Module):
    def __init__(self, model: nn.Module) -> None:
        super().__init__()
        self.model = model

    def forward(self, tokens: Tensor, mask: Tensor, types: Tensor) -> Any:
        return self.model(tokens, attention_mask=mask, token_type_ids=types).last_hidden_state


@functools.cache
def original() -> Encode:
    try:
        return Encode(transformers.AutoModel.from_pretrained(MODEL, add_pooling_layer=False))
    except OSError as error:
        raise AbsentError(f"cannot load {MODEL}") from error


def inputs_of(batch: int, length: int) -> list[Tensor]:
    return [torch.from_numpy(array) for array in minilm.inputs(batch, length).values()]


def workload(format_name: str, batch: int, length: int) -> pytorch.Workload:
    model, inputs = copy.deepcopy(original()), inputs_of(batch, length)
    if format_name == "torchao":
        quantize_(model, Int8DynamicActivationInt8WeightConfig())
    else:
        qopt.quantize_(model, format_name)

    def check(states: Tensor, role: Role) -> str:
        pytorch.check_tensors(states, original()(*inputs), TOLERANCE)
        return ""

    return pytorch.Workload(model, [inputs], check)


@functools.cache
def onnx_folder() -> tempfile.TemporaryDirectory[str]:
    """ONNX Runtime's best: its tools first fuse attention, normalization and GELU."""
    from onnxruntime import quantization
    from onnxruntime.transformers import optimizer

    folder = tempfile.TemporaryDirectory()
    fused = optimizer.optimize_model(minilm.download("onnx/model.onnx"), "bert", 12, 384).model
    options = {"DefaultTensorType": 1}  # f32, which it cannot infer through fused operators.
    quantization.quantize_dynamic(
        fused, Path(folder.name, "int8.onnx"), per_channel=True, extra_options=options
    )
    return folder


def onnx_arguments(batch: int, length: int) -> tuple[Any, ...]:
    expected = original()(*inputs_of(batch, length)).numpy()
    return Path(onnx_folder().name, "int8.onnx"), minilm.inputs(batch, length), expected, TOLERANCE


def rows(settings: Settings) -> Iterator[Row]:
    if settings.is_small:  # The model has one size.
        return
    for shape in (1, 128), (8, 128):
        prepare = Deferred(ort.prepare_model, functools.partial(onnx_arguments, *shape))
        peers = [
            pytorch.inductor(functools.partial(workload, "torchao", *shape), "int8", x86=True),
            ort.contender(prepare, settings),
        ]
        own = [pytorch.qopt(functools.partial(workload, "int8", *shape))]
        own.append(pytorch.qopt(functools.partial(workload, "fp8", *shape), "qopt fp8"))
        targets = [Target(1, [peer.name]) for peer in peers]
        yield Row("int8", shape[0] * shape[1], [*own, *peers], targets)
