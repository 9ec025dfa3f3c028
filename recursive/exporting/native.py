"""`to_native`: a C header and an object file."""

from __future__ import annotations

import os
from typing import Any

from recursive.annotations.declared import describe
from recursive.core.support.errors import ArgumentError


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

    _check_options(folder, name, target, cpu)
    export(scripted, os.fspath(folder), example_inputs, name, target, cpu)


def _check_options(folder: object, name: object, target: object, cpu: object) -> None:
    if not isinstance(folder, str | os.PathLike):
        raise ArgumentError(f"to_native: expected a path for `folder`, found {describe(folder)}")
    for option, value in {"name": name, "target": target, "cpu": cpu}.items():
        if not isinstance(value, str) and (value is not None or option == "name"):
            raise ArgumentError(
                f"to_native: expected a str for `{option}`, found {describe(value)}"
            )
