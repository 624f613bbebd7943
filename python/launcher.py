#!/usr/bin/env python3
"""The wheel's `normrun` command. It tells the program where pip's libraries are, and becomes that program."""

import importlib.util
import os
import signal
import sys

# Importing the package would load NumPy, which takes longer than most commands.
package = importlib.util.find_spec("normrun")
if package is None or package.origin is None:
    sys.exit(f"error: normrun is not installed for {sys.executable}")
os.environ["NORMRUN_PYTHON_PATH"] = os.pathsep.join(sys.path)
# Python ignores this signal, and the program would inherit that.
signal.signal(signal.SIGPIPE, signal.SIG_DFL)
os.execv(os.path.join(os.path.dirname(package.origin), "bin", "normrun"), sys.argv)
