"""Published models through the provider agree with ONNX Runtime's own."""

import numpy as np
import onnx
import pytest
from huggingface_hub import hf_hub_download

import qopt
from bench.peers import ort, stacks
from stack_models import distance, kept, run_onnxruntime

PIPER = "rhasspy/piper-voices", "en/en_US/ljspeech/medium/en_US-ljspeech-medium.onnx"
KOKORO = "onnx-community/Kokoro-82M-v1.0-ONNX", "onnx/model.onnx"
PHASES = "/decoder/decoder/generator/Where_1_output_0"


def left_out(session):
    return {each["op"] for each in qopt.onnxruntime.report(session).to_dict()["fallbacks"]}


def test_piper():
    """Its noise is scaled to zero. The shortest text breaks an assumption about sizes."""
    path, random = hf_hub_download(*PIPER), np.random.default_rng(0)
    session = qopt.onnxruntime.session(path)
    for length in (40, 63, 3):
        feed = {
            "input": random.integers(14, 60, (1, length)),
            "input_lengths": np.array([length]),
            "scales": np.float32([0, 1, 0]),
        }
        assert distance(session.run(None, feed)[0], run_onnxruntime(path, feed)[0]) < 1e-3
    assert left_out(session) == {"NonZero", "RandomNormalLike", "Range"}


def kokoro_inputs(length):
    random = np.random.default_rng(0)
    return {
        "input_ids": np.pad(random.integers(43, 70, (1, length)), ((0, 0), (1, 1))),
        "style": random.standard_normal((1, 256), np.float32) / 100,
        "speed": np.float32([1]),
    }


def spectra(wave):
    return abs(np.fft.rfft(wave.reshape(-1, 600) * np.hanning(600)))


def test_kokoro():
    """It takes the phases of bins that hold only rounding errors, so no two waves are alike."""
    path = hf_hub_download(*KOKORO)
    session = qopt.onnxruntime.session(path)
    for feed in map(kokoro_inputs, (12, 17)):
        expected = spectra(run_onnxruntime(path, feed)[0])
        apart = distance(spectra(session.run(None, feed)[0]), expected)
        from_itself = distance(spectra(ort.open_session(path).run(None, feed)[0]), expected)
        print(f"Kokoro's spectra: {apart:.2f} from ONNX Runtime, itself {from_itself:.2f}")
        assert apart < 2 * from_itself
    assert left_out(session) == {"Atan", "LSTM", "NonZero", "Range", "Resize", "STFT"}


@kept
def kokoro_without_phases(path):
    model = onnx.load(hf_hub_download(*KOKORO))
    (source,) = (node for node in model.graph.node if PHASES in node.output)
    source.CopyFrom(onnx.helper.make_node("Sub", [source.input[2]] * 2, [PHASES]))
    onnx.save(model, path)


def test_kokoro_with_those_phases_at_zero():
    path, feed = kokoro_without_phases(), kokoro_inputs(17)
    found = qopt.onnxruntime.session(path).run(None, feed)[0]
    apart = distance(found, run_onnxruntime(path, feed)[0])
    print(f"Kokoro without phases: {apart:.1e} from ONNX Runtime")
    assert apart < 0.01


@pytest.mark.parametrize("route", ["provider", "compile"])
def test_the_int4_decoder_of_onnxruntime_genai(route):
    """Its activations are quantized to int8, so a last bit can flip a code."""
    path, feed = stacks.int4_decoder(), stacks.prompt("The capital of France is")
    theirs = ort.open_session(path)
    ours = qopt.compile(path) if route == "compile" else qopt.onnxruntime.session(path, strict=True)
    for _ in range(8):
        found = ours(*feed.values()) if route == "compile" else ours.run(None, feed)
        expected = theirs.run(None, feed)
        print(f"SmolLM2's logits: {distance(found[0], expected[0]):.3f} from ONNX Runtime")
        assert distance(found[0], expected[0]) < 0.15 and distance(found[1], expected[1]) < 1e-3
        assert found[0][0, -1].argmax() in expected[0][0, -1].argsort()[-2:]
        feed = stacks.next_feed(feed, expected)
