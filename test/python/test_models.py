"""Small random-weight versions of real architectures, compiled with nothing left to PyTorch."""

import copy
import os
import subprocess
from pathlib import Path

import pytest
import torch
import transformers
from torch import nn
from torch._dynamo.testing import CompileCounterWithBackend

import qopt
from bench.plain import in_plain_pytorch
from examples.generate import Step, compile_step, empty_cache, generate
from torch_checks import export

ROOT = Path(__file__).parents[2]
SIZES = {"vocab_size": 96, "hidden_size": 64, "intermediate_size": 96, "num_attention_heads": 4}
DECODERS = {
    "llama": lambda **more: transformers.LlamaConfig(**SIZES, num_key_value_heads=2, **more),
    "qwen3": lambda **more: transformers.Qwen3Config(
        **SIZES, num_key_value_heads=1, head_dim=8, **more
    ),
    "gpt2": lambda **more: transformers.GPT2Config(vocab_size=96, n_embd=64, n_head=4, **more),
}

pytestmark = pytest.mark.filterwarnings("ignore:qopt.quantize_ converted")  # The tables stay wide.


@pytest.fixture(autouse=True)
def _no_gradients():
    with torch.no_grad():
        yield


def decoder(name="llama", dtype=torch.float32, layers=1):
    config = DECODERS[name](num_hidden_layers=layers, initializer_range=0.1)
    return transformers.AutoModelForCausalLM.from_config(config, dtype=dtype).eval()


def strict(model, **keywords):
    return torch.compile(
        model, backend="qopt", fullgraph=True, options={"strict": True}, **keywords
    )


def assert_near(actual, expected, share):
    """A last bit can flip a code, so quantized models agree less closely."""
    torch.testing.assert_close(actual, expected, rtol=0, atol=share * expected.abs().max().item())


def assert_decodes(step, model, share, batch=1):
    """A prompt, then single tokens, beside eager with a cache of its own."""
    tokens = torch.randint(96, (batch, 16))
    cache, eager_cache = empty_cache(model, 80, batch), empty_cache(model, 80, batch)
    for start, end in (0, 12), (12, 13), (13, 14), (14, 15):
        inputs = (
            tokens[:, start:end].clone(memory_format=torch.contiguous_format),
            torch.tensor(start),
        )
        assert_near(step(*inputs, *cache), Step(model)(*inputs, *eager_cache), share)
    assert_near(torch.stack(cache), torch.stack(eager_cache), share)


@pytest.mark.parametrize("name", DECODERS)
def test_exported_decoder(name):
    model = decoder(name, layers=2)
    step = compile_step(model, empty_cache(model, 80, batch=2))
    assert_decodes(step, model, 1e-5, batch=2)
    kernels = [kernel["impl"] for kernel in step.report.to_dict()["kernels"]]
    assert sum(impl.startswith("attention") for impl in kernels) == 2
    assert kernels.count("scatter, in place") == 4
    assert "memcpy" not in kernels


@pytest.mark.parametrize(
    ("name", "format_name", "codes"),
    [
        ("llama", "fp8", "e4m3"),
        ("llama", "mxfp4", "e2m1"),
        ("gpt2", "nvfp4", "e2m1"),
        ("llama", "da8w4", "i4"),
    ],
)
def test_quantized_decoder(name, format_name, codes):
    model = qopt.quantize_(decoder(name, torch.bfloat16), format_name)
    plain = in_plain_pytorch(model, format_name)
    inputs = torch.randint(96, (1, 5)), torch.tensor(0)
    compiled = strict(Step(model))(*inputs, *empty_cache(model, 80))
    assert_near(compiled, Step(plain)(*inputs, *empty_cache(model, 80)), 0.08)

    step = compile_step(model, empty_cache(model, 80))
    assert_decodes(step, plain, 0.12)
    matmuls = [k["impl"] for k in step.report.to_dict()["kernels"] if k["kind"] == "matmul"]
    assert {impl.split(".")[0] for impl in matmuls} == {codes}


def test_transformers_generates_without_recompiling(caplog):
    model, prompt = decoder(), torch.randint(96, (1, 7))
    keywords = {"max_new_tokens": 12, "min_new_tokens": 12, "cache_implementation": "static"}
    expected = copy.deepcopy(model).generate(prompt, **keywords)
    counter = CompileCounterWithBackend("qopt")
    model.forward = torch.compile(model.forward, backend=counter, fullgraph=True)
    with caplog.at_level("INFO", "qopt"):
        assert torch.equal(model.generate(prompt, **keywords), expected)
    assert counter.frame_count == 2  # The prompt, and every later token.
    messages = [record.message for record in caplog.records if record.name == "qopt"]
    assert [message.split()[0] for message in messages] == ["compiling"] * 2


def test_sliding_window():
    config = transformers.MistralConfig(
        **SIZES, num_key_value_heads=2, num_hidden_layers=1, sliding_window=9
    )
    model, tokens = transformers.MistralModel(config).eval(), torch.randint(96, (2, 90))
    compiled = strict(model)(tokens, use_cache=False).last_hidden_state
    assert_near(compiled, model(tokens).last_hidden_state, 1e-5)


def test_c_program_generates(tmp_path):
    model = qopt.quantize_(decoder(dtype=torch.bfloat16), "da8w4")
    step = compile_step(model, empty_cache(model, 12))
    step.save(tmp_path / "model.so")
    build = Path(os.environ.get("QOPT_BUILD_DIR", ROOT / "build"))
    flags = f"-I{ROOT}/include", f"-I{build}/include", f"-L{build}/lib", f"-Wl,-rpath,{build}/lib"
    source, program = ROOT / "examples" / "generate.c", tmp_path / "generate"
    subprocess.run(["clang-22", source, *flags, "-lqopt_runtime", "-o", program], check=True)

    def run(count):
        command = program, tmp_path / "model.so", count, "5", "6", "7"
        return subprocess.run(command, capture_output=True, text=True, env={})

    assert [*map(int, run("10").stdout.split())] == [
        *generate(step, [5, 6, 7], empty_cache(model, 12))
    ]
    assert "index 12 is not in [0, 12)" in run("11").stderr


# ---- Encoders ----


class Encode(nn.Module):
    def __init__(self, kind, implementation="sdpa"):
        super().__init__()
        config = kind(**SIZES, num_hidden_layers=2, initializer_range=0.1)
        self.model = transformers.AutoModel.from_config(
            config, attn_implementation=implementation
        ).eval()

    def forward(self, tokens, mask):
        return self.model(tokens, attention_mask=mask).last_hidden_state


def padded(batch, length):
    mask = torch.arange(length) < torch.arange(length, length - batch, -1)[:, None]
    return torch.randint(2, 96, (batch, length)).where(mask, 1), mask.long()


@pytest.mark.parametrize(
    ("kind", "implementation"),
    [(transformers.BertConfig, "eager"), (transformers.RobertaConfig, "sdpa")],
)
def test_exported_encoder_takes_any_batch_and_length(kind, implementation):
    model, axes = Encode(kind, implementation), [torch.export.Dim.DYNAMIC] * 2
    module = qopt.compile(export(model, padded(2, 9), dynamic_shapes=(axes, axes)))
    for inputs in padded(3, 70), padded(1, 1):
        assert_near(module(*inputs), model(*inputs), 1e-5)
    assert [k["kind"] for k in module.report.to_dict()["kernels"]].count("attention") == 2


@pytest.mark.parametrize("format_name", ["int8", "fp8"])
def test_quantized_encoder(format_name):
    model = qopt.quantize_(Encode(transformers.BertConfig), format_name)
    compiled, plain = strict(model, dynamic=True), in_plain_pytorch(model, format_name)
    assert_near(compiled(*(inputs := padded(2, 9))), plain(*inputs), 0.05)
    with torch.compiler.set_stance("fail_on_recompile"):
        assert_near(compiled(*(inputs := padded(3, 70))), plain(*inputs), 0.05)


# ---- Recommenders ----


class Dlrm(nn.Module):
    def __init__(self):
        super().__init__()
        self.bottom = nn.Sequential(nn.Linear(13, 32), nn.ReLU(), nn.Linear(32, 16), nn.ReLU())
        self.tables = nn.ModuleList(nn.EmbeddingBag(50, 16, mode="sum") for _ in range(3))
        self.top = nn.Sequential(nn.Linear(22, 32), nn.ReLU(), nn.Linear(32, 1), nn.Sigmoid())

    def forward(self, dense, indices, offsets):
        x = self.bottom(dense)
        features = torch.stack(
            [x, *(table(indices[i], offsets) for i, table in enumerate(self.tables))], 1
        )
        rows, columns = torch.tril_indices(4, 4, -1)
        return self.top(torch.cat([x, (features @ features.mT)[:, rows, columns]], 1))


@pytest.mark.parametrize("format_name", ["int8", "fp8"])
def test_dlrm(format_name):
    model = qopt.quantize_(Dlrm(), format_name)
    compiled, plain = strict(model, dynamic=True), in_plain_pytorch(model, format_name)
    for batch in 5, 9:
        inputs = torch.randn(batch, 13), torch.randint(50, (3, 4 * batch)), 4 * torch.arange(batch)
        assert_near(compiled(*inputs), plain(*inputs), 0.02)
