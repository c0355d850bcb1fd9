"""python -m bench.tradeoff: each format's speed of decoding, beside llama.cpp's.

`bench.chart` draws these against the perplexities of `bench.quality`.
"""

import argparse
import statistics
import tempfile
from pathlib import Path

import torch
import transformers

import qopt
from bench import page, stored
from bench.generate import llama_speeds, through_generate
from bench.quality import LLAMA_TYPES, write_gguf
from bench.spec import THREADS
from bench.table import commit
from examples.generate import MODEL

FORMATS = "int8", "fp8", "mxfp8", "da8w4", "mxfp4", "nvfp4"
PROMPT, ROUNDS = 512, 5


def main() -> None:
    parser = argparse.ArgumentParser("python -m bench.tradeoff")
    parser.add_argument("--store", metavar="MACHINE", help="publish the rows as MACHINE's")
    arguments = parser.parse_args()
    transformers.logging.disable_progress_bar()
    torch.set_num_threads(THREADS)
    speeds = {}
    for each in FORMATS:
        model = qopt.from_pretrained(MODEL, quantize=each, strict=True)
        speeds[each] = statistics.median(
            through_generate(model, 1, PROMPT)[1] for _ in range(ROUNDS)
        )
    for label, layer_type in LLAMA_TYPES.items():
        with tempfile.TemporaryDirectory() as folder:
            path = write_gguf(Path(folder), MODEL, layer_type)
            speeds[label] = llama_speeds(path, ROUNDS)["decode"]
    place = {"M": "", "Machine": arguments.store, "Commit": commit()}
    rows = [{"Case": case, **place, "Decode": f"{it:.3g} tokens/s"} for case, it in speeds.items()]
    print(*rows, sep="\n")
    if arguments.store:
        stored.store("tradeoff", rows)
        page.write()


if __name__ == "__main__":
    main()
