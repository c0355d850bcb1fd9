"""The commands of `python -m qopt`."""

import argparse
import sys

from qopt._errors import Error


def _check_gpu(arguments: argparse.Namespace) -> int:
    from qopt import _gpu_check

    return _gpu_check.run(is_timed=not arguments.no_timing)


def _generate(arguments: argparse.Namespace) -> int:
    from qopt._models import command

    return command.generate(arguments)


def _positive(text: str) -> int:
    if not text.isdecimal() or int(text) < 1:
        raise argparse.ArgumentTypeError(f"expected a number of 1 or more, got '{text}'")
    return int(text)


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(prog="python -m qopt")
    commands = parser.add_subparsers(required=True, metavar="COMMAND")

    generate = commands.add_parser("generate", help="generate text with a language model")
    generate.set_defaults(run=_generate)
    add = generate.add_argument
    add("model", metavar="MODEL", help="a name on Hugging Face, or a folder")
    add("prompt", metavar="PROMPT", nargs="?", default="What does a compiler do?")
    add("--quantize", metavar="FORMAT", help="for a wide checkpoint, as for qopt.quantize_")
    add("--activations", choices=["none", "int8"], help="in place of the format's own")
    add("--tokens", type=_positive, default=100, help="the most to generate (default: 100)")
    add("--save", metavar="LIBRARY.so", help="also write the compiled model")
    add("--context", type=_positive, default=2048, help="its cache's length (default: 2048)")

    check = commands.add_parser(
        "check-gpu",
        help="check the GPU kernels against the CPU's results, then time them",
        description="Checks the GPU kernels against the CPU's results, then times them beside "
        "Inductor and a plain copy. The exit status is 1 if a result is wrong.",
    )
    check.set_defaults(run=_check_gpu)
    check.add_argument("--no-timing", action="store_true", help="only check, as under a sanitizer")
    return parser


def main() -> int:
    arguments = _parser().parse_args()
    try:
        status: int = arguments.run(arguments)
    except (Error, ModuleNotFoundError) as error:
        print(f"qopt: {error}", file=sys.stderr)
        return 1
    return status


if __name__ == "__main__":
    sys.exit(main())
