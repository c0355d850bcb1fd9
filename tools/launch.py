"""The entry points of the wheel's tools, which hand over to the programs inside the package.

This module is installed beside the package, because importing qopt would load NumPy for nothing.
"""

import functools
import importlib.util
import os
import signal
import sys


def _launch(name: str) -> None:
    package = importlib.util.find_spec("qopt")
    if not package or not package.origin:
        sys.exit("the qopt package is not installed")
    tool = os.path.join(os.path.dirname(package.origin), "bin", name)
    for ignored_by_python in (signal.SIGPIPE, signal.SIGXFSZ):
        signal.signal(ignored_by_python, signal.SIG_DFL)
    os.execv(tool, [tool, *sys.argv[1:]])


compile = functools.partial(_launch, "qopt-compile")
opt = functools.partial(_launch, "qopt-opt")
run = functools.partial(_launch, "qopt-run")
