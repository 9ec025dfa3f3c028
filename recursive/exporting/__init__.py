"""Ways for a model to leave Python. `docs/export.md` describes them.

The rest of the package is imported on first use, to keep `import recursive` quick.
"""

from __future__ import annotations

import os
from collections.abc import Iterable, Mapping
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    import numpy as np

    from recursive.core.support.files import File


def to_onnx(
    scripted: Any,
    file: File,
    example_inputs: Any,
    dynamic_axes: Mapping[str, int | Iterable[int] | Mapping[int, str]] | None = None,
    *,
    external_data: bool | None = None,
) -> dict[str, np.ndarray[Any, Any]]:
    """Write a scripted module, method or function as an ONNX model, to a path or a binary file.

        state = to_onnx(script(Model()), "model.onnx", (x,), dynamic_axes={"x": [0]})

    `dynamic_axes` maps an argument's name to its free axes. State that the method writes becomes
    an input `name` and an output `name.next`, and what is returned is the present value of each.
    Weights go to `<file>.data` if they are large, or if `external_data` says so.
    """
    from recursive.exporting import onnx

    return onnx.export(scripted, file, example_inputs, dynamic_axes, external_data)


def to_native(
    scripted: Any,
    folder: str | os.PathLike[str],
    example_inputs: Any,
    name: str = "model",
    target: str | None = None,
    *,
    cpu: str | None = None,
) -> None:
    """Write `name.h` and `name.o`, which a C program links with only libc and libm.

        to_native(script(Model()), "build", (x,))       # model_init, model_forward

    `example_inputs`, a tuple of arguments or `{method: tuple}`, fixes the dtypes and shapes.
    `target` is an LLVM triple. The code runs on any CPU of its architecture, unless `cpu` names
    one, or is "native" for this machine's. The model's state is exported as it is, and not changed.
    """
    from recursive.exporting.c_files import export  # late: it brings in LLVM

    export(scripted, folder, example_inputs, name, target, cpu)
