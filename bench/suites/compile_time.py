"""The first call of RMSNorm + MXFP8 in a new process with empty caches, tracing included.

The second row is the same function at another shape, once the backend has warmed up.
"""

import functools
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator

from bench.spec import Contender, Prepared, Role, Row, Settings, Target

CASES = {"empty-cache": 32, "second-graph": 64}


def print_times(backend: str, k: int) -> None:
    from bench import pytorch
    from bench.suites import quantize

    case = quantize.CASES["rmsnorm-mxfp8"]
    options = {"strict": True} if backend == "qopt" else {}
    for m in CASES.values():
        work = quantize.workload(case, m, k)
        start = time.perf_counter()
        outputs = pytorch.compile_whole(work.model, backend, **options)(*work.inputs[0])
        print(time.perf_counter() - start)
        work.check(outputs, Role.QOPT if backend == "qopt" else Role.PEER)


def run_with_empty_caches(module: str, *arguments: object) -> list[float]:
    """The numbers that the module prints."""
    with tempfile.TemporaryDirectory() as empty:
        # Inductor keeps its precompiled headers under TMPDIR, whatever its cache folder is.
        environment = {**os.environ, "TMPDIR": empty, "TORCHINDUCTOR_CACHE_DIR": f"{empty}/cache"}
        environment["QOPT_CACHE_DIR"] = f"{empty}/qopt"
        environment.pop("TORCHINDUCTOR_COMPILE_THREADS", None)
        command = [sys.executable, "-m", module, *map(str, arguments)]
        return [*map(float, subprocess.check_output(command, env=environment).split())]


@functools.cache
def measure(backend: str, k: int) -> dict[str, float]:
    return dict(zip(CASES, run_with_empty_caches(__name__, backend, k), strict=True))


def prepare(backend: str, k: int, case: str) -> Prepared:
    seconds = measure(backend, k)[case]
    return Prepared(lambda: seconds)


def rows(settings: Settings) -> Iterator[Row]:
    k = settings.size(8192, 256)
    for case, m in CASES.items() if not settings.is_capped else ():
        contenders = [
            Contender(name, functools.partial(prepare, name.lower(), k, case), role)
            for name, role in (("qopt", Role.QOPT), ("Inductor", Role.PEER))
        ]
        yield Row(case, m, contenders, [Target(5, ["Inductor"])] if case == "empty-cache" else ())


if __name__ == "__main__":
    print_times(sys.argv[1], int(sys.argv[2]))
