"""Models as other projects' tools write them. Each is made once, and kept in the build folder."""

import functools
import logging

import numpy as np
import onnx
import onnxruntime

from tool_support import BUILD

FOLDER = BUILD / "stacks"
VOCABULARY, HEADS, WIDTH = 100, 4, 64


def kept(make):
    """Turns `make(path, *words)` into a function of the words that gives the finished file."""

    @functools.wraps(make)
    def path_of(*words):
        path = FOLDER / f"{'-'.join([make.__name__, *words])}.onnx"
        if not path.exists():
            FOLDER.mkdir(parents=True, exist_ok=True)
            logging.disable(logging.WARNING)
            make(path.with_name(f"part-{path.name}"), *words)
            logging.disable(logging.NOTSET)
            path.with_name(f"part-{path.name}").rename(path)
        return path

    return path_of


def inputs_of(name, batch=2, length=12, seed=0):
    random = np.random.default_rng(seed)
    if name == "cnn":
        return {"image": random.standard_normal((batch, 3, 16, 16), np.float32)}
    mask = np.ones((batch, length), np.int64)
    mask[-1, -3:] = 0
    return {"input_ids": random.integers(0, VOCABULARY, (batch, length)), "attention_mask": mask}


def torch_model(name):
    import torch
    import transformers
    from torch import nn

    class Cnn(nn.Module):
        def __init__(self):
            super().__init__()
            self.stem, self.body = nn.Conv2d(3, 16, 3, padding=1), nn.Conv2d(16, 16, 3, padding=1)
            self.depthwise = nn.Conv2d(16, 16, 3, stride=2, padding=1, groups=16)
            self.head = nn.Linear(32, 10)

        def forward(self, image):
            x = self.stem(image).relu()
            x = nn.functional.leaky_relu(x + self.body(x))
            parts = [nn.functional.max_pool2d(x, 2), self.depthwise(x * x.sigmoid())]
            x = nn.functional.avg_pool2d(torch.cat(parts, 1), 2)
            return self.head(nn.functional.adaptive_avg_pool2d(x, 1).flatten(1)).softmax(-1)

    class FirstOutput(nn.Module):
        def __init__(self, model):
            super().__init__()
            self.model = model

        def forward(self, input_ids, attention_mask):
            return self.model(input_ids=input_ids, attention_mask=attention_mask)[0]

    torch.manual_seed(0)
    if name == "cnn":
        return Cnn().eval()
    sizes = {"hidden_size": WIDTH, "num_hidden_layers": 2, "num_attention_heads": HEADS}
    extras = {
        "bert": {"intermediate_size": 128},
        "gpt2": {"bos_token_id": 0, "eos_token_id": 0},
        "llama": {"intermediate_size": 128, "num_key_value_heads": 2},
    }
    config = transformers.AutoConfig.for_model(
        name, vocab_size=VOCABULARY, use_cache=False, initializer_range=0.1, **sizes, **extras[name]
    )
    kind = transformers.AutoModel if name == "bert" else transformers.AutoModelForCausalLM
    return FirstOutput(kind.from_config(config)).eval()


@kept
def exported(path, name, shapes):
    """By the default torch.onnx.export, with "static" or "dynamic" shapes."""
    import torch

    feed = {key: torch.from_numpy(x) for key, x in inputs_of(name).items()}
    axes = {0: "batch"} if name == "cnn" else {0: "batch", 1: "length"}
    dynamic = dict.fromkeys(feed, axes) if shapes == "dynamic" else None
    program = torch.onnx.export(
        torch_model(name), kwargs=feed, dynamic_shapes=dynamic, verbose=False
    )
    program.save(path)


@kept
def optimized(path):
    """MiniLM, a BERT, after ONNX Runtime's transformer optimizer."""
    from onnxruntime.transformers import optimizer

    from bench.peers import minilm

    optimizer.optimize_model(minilm.download("onnx/model.onnx"), "bert").save_model_to_file(
        str(path)
    )


QUANTIZER_MODES = (
    "qdq", "qdq-channels", "qdq-16", "qoperator", "qoperator-channels", "dynamic", "dynamic-uint8",
    "4-bit", "4-bit-qdq", "4-bit-gather", "8-bit",
)  # fmt: skip


def quantize(model, path, mode, batches):
    from onnxruntime import quantization
    from onnxruntime.quantization import QuantFormat, QuantType
    from onnxruntime.quantization.matmul_nbits_quantizer import MatMulNBitsQuantizer

    class Calibration(quantization.CalibrationDataReader):
        def get_next(self):
            return next(batches, None)

    extra = {"DefaultTensorType": onnx.TensorProto.FLOAT}
    if mode.startswith("dynamic"):
        weights = QuantType.QUInt8 if "uint8" in mode else QuantType.QInt8
        quantization.quantize_dynamic(model, path, weight_type=weights, extra_options=extra)
    elif "bit" in mode:
        tool = MatMulNBitsQuantizer(
            model,
            bits=int(mode[0]),
            block_size=32,
            quant_format=QuantFormat.QDQ if "qdq" in mode else QuantFormat.QOperator,
            op_types_to_quantize=("MatMul", "Gather") if "gather" in mode else ("MatMul",),
        )
        tool.process()
        onnx.save(tool.model.model, path)
    else:
        codes = QuantType.QUInt8 if "qoperator" in mode else QuantType.QInt8
        quantization.quantize_static(
            model,
            path,
            Calibration(),
            QuantFormat.QDQ if "qdq" in mode else QuantFormat.QOperator,
            per_channel="channels" in mode,
            activation_type=QuantType.QInt16 if "16" in mode else codes,
            extra_options=extra,
        )


@kept
def quantized(path, name, mode):
    model = onnx.load(exported(name, "dynamic"))
    del model.graph.value_info[:]  # The quantizer transposes weights, and keeps their old shapes.
    quantize(model, path, mode, (inputs_of(name, seed=seed) for seed in range(4)))


def run_onnxruntime(path, feed):
    """The graph as it is written, one operator at a time."""
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.intra_op_num_threads, options.log_severity_level = 1, 3
    options.add_session_config_entry("session.x64quantprecision", "1")  # Else sums may saturate.
    return onnxruntime.InferenceSession(path, options).run(None, feed)


def distance(found, expected):
    assert found.shape == expected.shape
    return np.linalg.norm(found - expected) / np.linalg.norm(expected)
