#!python
"""Installed by the wheel under each tool's name. Hands over to that tool inside the package."""

import importlib.util
import os
import sys

package = importlib.util.find_spec("qopt")  # Importing it would load NumPy for nothing.
if not package or not package.origin:
    sys.exit("the qopt package is not installed")
tool = os.path.join(os.path.dirname(package.origin), "bin", os.path.basename(sys.argv[0]))
os.execv(tool, [tool, *sys.argv[1:]])
