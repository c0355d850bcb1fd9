"""The commands of `python -m qopt`."""

import argparse
import sys

from qopt._errors import Error


def main() -> int:
    parser = argparse.ArgumentParser(prog="python -m qopt")
    commands = parser.add_subparsers(required=True, metavar="COMMAND")
    check = commands.add_parser(
        "check-gpu",
        help="check the GPU kernels against the CPU's results, then time them",
        description="Checks the GPU kernels against the CPU's results, then times them beside "
        "Inductor and a plain copy. The exit status is 1 if a result is wrong.",
    )
    check.add_argument("--no-timing", action="store_true", help="only check, as under a sanitizer")
    arguments = parser.parse_args()
    try:
        from qopt import _gpu_check

        return _gpu_check.run(is_timed=not arguments.no_timing)
    except (Error, ModuleNotFoundError) as error:
        print(f"qopt: {error}", file=sys.stderr)
        return 1


if __name__ == "__main__":
    sys.exit(main())
