"""The first decoding call in a new process with empty caches, tracing included. M counts layers.

Inductor compiles the bf16 model, and qopt the same one and its da8w4 form. The ceiling is Dynamo's
tracing, which comes before any backend. "qopt export" goes through torch.export instead.
"""

import functools
import sys
import time
from collections.abc import Iterator

from bench.spec import Contender, Prepared, Role, Row, Settings, Target
from bench.suites.compile_time import run_with_empty_caches

LAYERS = 30
CONTENDERS = [
    ("qopt", "qopt", "bf16", Role.QOPT),
    ("qopt da8w4", "qopt", "da8w4", Role.QOPT),
    ("qopt export", "export", "bf16", Role.QOPT),
    ("Inductor", "inductor", "bf16", Role.PEER),
    ("tracing", "eager", "bf16", Role.CEILING),
]


def print_time(backend: str, format_name: str, layers: int, is_small: bool) -> None:
    import torch

    import qopt
    from bench import language_model, pytorch
    from bench.suites import decoder

    model = language_model.original(is_small)
    model.model.layers = model.model.layers[:layers]
    model.config.num_hidden_layers = len(model.model.layers)
    work = decoder.workload(format_name, decoder.Task(8, 1, 64, is_small))
    options = {"qopt": {"strict": True}, "inductor": {"freezing": True}}.get(backend, {})
    start = time.perf_counter()
    if backend == "export":
        assert isinstance(work.model, torch.nn.Module)
        compiled: pytorch.Model = qopt.compile(
            torch.export.export(work.model, tuple(work.inputs[0]))
        )
    else:
        compiled = pytorch.compile_whole(work.model, backend, **options)
    logits = compiled(*work.inputs[0])
    print(time.perf_counter() - start)
    work.check(logits, Role.PEER)


def prepare(*arguments: object) -> Prepared:
    return Prepared(lambda: run_with_empty_caches(__name__, *arguments)[0])


def rows(settings: Settings) -> Iterator[Row]:
    for layers in () if settings.is_capped else (LAYERS // 10, LAYERS):
        rest = layers, int(settings.is_small)
        contenders = [
            Contender(name, functools.partial(prepare, backend, format_name, *rest), role)
            for name, backend, format_name, role in CONTENDERS
            if role is not Role.PEER or layers == LAYERS
        ]
        yield Row("decoder", layers, contenders, [Target(5, ["Inductor"])])


if __name__ == "__main__":
    print_time(sys.argv[1], sys.argv[2], int(sys.argv[3]), sys.argv[4] == "1")
