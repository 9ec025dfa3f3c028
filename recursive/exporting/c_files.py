"""From a scripted model to its header and its object file, or else to one error."""

from __future__ import annotations

import contextlib
import os
from collections.abc import Mapping, Sequence
from typing import Any

from recursive.annotations.declared import describe
from recursive.api.scripting import scripted_form
from recursive.binding.callables import ScriptFunction
from recursive.binding.script_module import ScriptModule
from recursive.core.backends.c.library import INIT, MESSAGE, STATE, compile_library
from recursive.core.backends.c.machines import machine_for
from recursive.core.backends.c.methods import ExportedMethod
from recursive.core.support.errors import ArgumentError, ExportError
from recursive.core.support.files import replacing
from recursive.exporting.examples import examples_of
from recursive.exporting.header import header_of, is_identifier, is_reserved


def export(
    scripted: Any, folder: Any, example_inputs: Any, name: str, target: str | None, cpu: str | None
) -> None:
    _check_options(folder, name, target, cpu)
    scripted = scripted_form(scripted)
    examples = examples_of(scripted, example_inputs, "to_native")
    is_main = isinstance(scripted, ScriptModule) and not isinstance(example_inputs, Mapping)
    names = [
        "forward" if is_main or isinstance(scripted, ScriptFunction) else example.name
        for example in examples
    ]
    names = ["forward" if own == "__call__" and "forward" not in names else own for own in names]
    _check_names(name, names)
    methods = [
        ExportedMethod(own, it.graph, it.given, it.specialise, it.dry_run)
        for own, it in zip(names, examples, strict=True)
    ]
    machine = machine_for(target, cpu)
    library = compile_library(name, methods, machine)
    header = header_of(name, library, machine).encode()
    _write(os.fspath(folder), {f"{name}.h": header, f"{name}.o": library.object_file})


def _check_options(folder: object, name: object, target: object, cpu: object) -> None:
    if not isinstance(folder, str | os.PathLike):
        raise ArgumentError(f"to_native: expected a path for `folder`, found {describe(folder)}")
    for option, value in {"name": name, "target": target, "cpu": cpu}.items():
        if not isinstance(value, str) and (value is not None or option == "name"):
            raise ArgumentError(
                f"to_native: expected a str for `{option}`, found {describe(value)}"
            )


def _check_names(name: str, methods: Sequence[str]) -> None:
    if not is_identifier(name):
        raise ExportError(f"the name {name!r} is no C identifier: use letters, digits and `_`")
    for method in methods:
        function = f"{name}_{method}"
        if not is_identifier(function) or is_reserved(function):
            raise ExportError(f"C cannot have a function called {function!r}")
        if method in (INIT, MESSAGE, STATE):
            raise ExportError(f"the method `{method}` needs another name: `{function}` is taken")


def _write(folder: str, files: Mapping[str, bytes]) -> None:
    """Both files are whole before either takes its place."""
    os.makedirs(folder or ".", exist_ok=True)
    with contextlib.ExitStack() as stack:
        for file, data in files.items():
            stream = stack.enter_context(replacing(os.path.join(folder, file)))
            stream.write(data)
            stream.flush()
