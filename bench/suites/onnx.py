"""all-MiniLM-L6-v2, quantized by ONNX Runtime's tools. M is the number of tokens in one call."""

import functools
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray

from bench.peers import minilm, ort
from bench.spec import Contender, Prepared, Role, Row, Settings, Target, WrongResultError, timed

session = functools.cache(ort.open_session)


@functools.cache
def compiled(kind: str) -> Any:
    import qopt

    return qopt.compile(minilm.quantized(kind))


def distance(found: NDArray[np.float32], expected: NDArray[np.float32]) -> float:
    return float(np.linalg.norm(found - expected) / np.linalg.norm(expected))


def prepare_peer(kind: str, batch: int, length: int) -> Prepared:
    model, inputs = session(minilm.quantized(kind)), minilm.inputs(batch, length)
    return timed(lambda: model.run(None, inputs))


def checked(call: Callable[[], Any], kind: str, inputs: dict[str, NDArray[np.int64]]) -> Prepared:
    """A last bit can flip a code, so the two must only be much closer to each other than to f32."""
    theirs = minilm.run_once(minilm.quantized(kind), inputs)
    unquantized = minilm.run_once(minilm.download("onnx/model.onnx"), inputs)
    apart, lost = distance(call(), theirs), distance(theirs, unquantized)
    if not apart < lost / 2:
        raise WrongResultError(f"{apart:.2g} away from {ort.NAME}, which is {lost:.2g} from f32")
    return timed(call, note=f"{apart:.1g} away")


def prepare_qopt(kind: str, batch: int, length: int) -> Prepared:
    module, inputs = compiled(kind), minilm.inputs(batch, length)
    return checked(lambda: module(*inputs.values()), kind, inputs)


def rows(settings: Settings) -> Iterator[Row]:
    if settings.is_small:  # The model has one size.
        return
    for kind in minilm.KINDS:
        for batch, length in ((1, 16), (1, 128), (8, 128)):
            contenders = [
                Contender("qopt", functools.partial(prepare_qopt, kind, batch, length), Role.QOPT),
                ort.contender(functools.partial(prepare_peer, kind, batch, length), settings),
            ]
            yield Row(kind, batch * length, contenders, [Target(1, [ort.NAME])])
