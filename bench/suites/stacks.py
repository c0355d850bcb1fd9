"""qopt behind other stacks: as a provider of ONNX Runtime, and on the linalg of torch-mlir."""

import functools
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from bench.check import check_close
from bench.peers import minilm, ort, stacks
from bench.spec import THREADS, Contender, Prepared, Role, Row, Settings, Target, timed
from bench.suites import onnx

DIRECT = "qopt.compile from ONNX"
TOKENS = 32


@functools.cache
def provider_session(path: Path) -> Any:
    import onnxruntime

    import qopt

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = THREADS
    return qopt.onnxruntime.session(path, options, strict=True)


@functools.cache
def from_linalg(kind: str) -> Any:
    import qopt

    return qopt.compile(stacks.as_linalg(minilm.quantized(kind)))


def prepare_minilm(route: str, kind: str, length: int) -> Prepared:
    inputs = minilm.inputs(1, length)
    if route == "provider":
        session = provider_session(minilm.quantized(kind))
        return onnx.checked(lambda: session.run(None, inputs)[0], kind, inputs)
    module = from_linalg(kind)
    return onnx.checked(lambda: module(*inputs.values()), kind, inputs)


def prepare_decoder(is_ours: bool, context: int) -> Prepared:
    """Greedy decoding after a prompt of about that many tokens, with the cache passed back in."""
    session = (provider_session if is_ours else onnx.session)(stacks.int4_decoder())
    first = stacks.prompt(" one two three four" * (context // 4))
    outputs = session.run(None, first)
    check_close(outputs[0], minilm.run_once(stacks.int4_decoder(), first), 0.05)
    start = stacks.next_feed(first, outputs)

    def decode() -> None:
        feed = start
        for _ in range(TOKENS):
            feed = stacks.next_feed(feed, session.run(None, feed))

    return timed(decode, TOKENS)


def rows(settings: Settings) -> Iterator[Row]:
    if settings.is_small:  # The models have one size.
        return
    for route, slowest in (("provider", 1.1), ("linalg", 1.2)):
        for kind in ("dynamic", "static"):
            for length in (16, 128):
                contenders = [
                    Contender(
                        "qopt", functools.partial(prepare_minilm, route, kind, length), Role.QOPT
                    ),
                    Contender(DIRECT, functools.partial(onnx.prepare_qopt, kind, 1, length)),
                ]
                yield Row(
                    f"MiniLM {kind}, {route}", length, contenders, [Target(1 / slowest, [DIRECT])]
                )
    for context in (16, 256):
        contenders = [
            Contender("qopt", functools.partial(prepare_decoder, True, context), Role.QOPT),
            ort.contender(functools.partial(prepare_decoder, False, context), settings),
        ]
        yield Row(
            f"SmolLM2 token after {context}, provider", 1, contenders, [Target(1.3, [ort.NAME])]
        )
