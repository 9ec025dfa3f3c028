"""Save a scripted model, and run it in a new process that cannot import its classes."""

import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Any

import numpy as np

import recursive

PROGRAM = """\
import sys

sys.modules["samples"] = None  # which makes any import of it fail

import numpy as np
import recursive

np.save("result.npy", recursive.load("model.rsm")(*(
    array if array.ndim else array.item() for array in np.load("arguments.npz").values()
)))
"""


def run_elsewhere(scripted: Any, *args: Any) -> np.ndarray:
    """The arguments are arrays or Python numbers, and the result is one array."""
    with tempfile.TemporaryDirectory() as folder:
        recursive.save(scripted, Path(folder, "model.rsm"))
        np.savez(Path(folder, "arguments.npz"), *args)
        subprocess.run([sys.executable, "-c", PROGRAM], cwd=folder, check=True)
        result: np.ndarray = np.load(Path(folder, "result.npy"))
    return result
