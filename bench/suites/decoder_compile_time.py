"""The first decoding call in a new process with empty caches, tracing included. M counts layers.

Inductor compiles the bf16 model, and qopt the same one and its da8w4 form.
"""

import functools
import sys
import time
from collections.abc import Iterator

from bench.spec import Contender, Prepared, Role, Row, Settings, Target
from bench.suites.compile_time import run_with_empty_caches

LAYERS = 30


def print_time(backend: str, format_name: str, layers: int, is_small: bool) -> None:
    from bench import language_model, pytorch
    from bench.suites import decoder

    model = language_model.original(is_small)
    model.model.layers = model.model.layers[:layers]
    model.config.num_hidden_layers = len(model.model.layers)
    work = decoder.workload(format_name, decoder.Task(8, 1, 64, is_small))
    options = {"strict": True} if backend == "qopt" else {"freezing": True}
    start = time.perf_counter()
    logits = pytorch.compile_whole(work.model, backend, **options)(*work.inputs[0])
    print(time.perf_counter() - start)
    work.check(logits, Role.PEER)


def prepare(*arguments: object) -> Prepared:
    (seconds,) = run_with_empty_caches(__name__, *arguments)
    return Prepared(lambda: seconds)


def rows(settings: Settings) -> Iterator[Row]:
    for layers in () if settings.is_capped else (LAYERS // 10, LAYERS):
        rest = layers, int(settings.is_small)
        contenders = [
            Contender("qopt", functools.partial(prepare, "qopt", "bf16", *rest), Role.QOPT),
            Contender("qopt da8w4", functools.partial(prepare, "qopt", "da8w4", *rest), Role.QOPT),
        ]
        if layers == LAYERS:
            contenders.append(
                Contender("Inductor", functools.partial(prepare, "inductor", "bf16", *rest))
            )
        yield Row("decoder", layers, contenders, [Target(5, ["Inductor"])])


if __name__ == "__main__":
    print_time(sys.argv[1], sys.argv[2], int(sys.argv[3]), sys.argv[4] == "1")
