"""From a scripted model to its header and its object file, or else to one error."""

from __future__ import annotations

import contextlib
import copy
import os
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from recursive.binding.callables import ScriptFunction
from recursive.binding.script_module import ScriptModule
from recursive.convert.object_graph import Share
from recursive.core.backends.c.library import INIT, MESSAGE, STATE, compile_library
from recursive.core.backends.c.machines import machine_for
from recursive.core.backends.c.methods import ExportedMethod
from recursive.core.backends.c.signatures import RefusedForC
from recursive.core.support.errors import ExportError
from recursive.core.support.files import replacing
from recursive.exporting.examples import Example, examples_of, located, state_paths
from recursive.exporting.header import header_of, is_identifier, is_reserved


def export(
    scripted: Any, folder: str, example_inputs: Any, name: str, target: str | None, cpu: str | None
) -> None:
    examples = examples_of(scripted, example_inputs, "to_native")
    is_main = isinstance(scripted, ScriptModule) and not isinstance(example_inputs, Mapping)
    names = [
        "forward" if is_main or isinstance(scripted, ScriptFunction) else example.name
        for example in examples
    ]
    names = ["forward" if own == "__call__" and "forward" not in names else own for own in names]
    _check_names(name, names)
    methods = [
        ExportedMethod(own, it.function, it.graph, it.arguments, it.given, _rehearsal(scripted, it))
        for own, it in zip(names, examples, strict=True)
    ]
    machine = machine_for(target, cpu)
    try:
        library = compile_library(name, methods, machine)
    except RefusedForC as refusal:
        places = sorted(refusal.graph_breaks, key=lambda b: (b.span.source.path, b.span.line))
        entries = ", ".join(example.graph.qualified_name for example in examples)
        raise ExportError(f"{entries} cannot be exported to C", located(places)) from None
    files = {
        f"{name}.h": header_of(name, library, machine).encode(),
        f"{name}.o": library.object_file,
    }
    _write(folder, files)


def _check_names(name: str, methods: Sequence[str]) -> None:
    if not is_identifier(name):
        raise ExportError(f"the name {name!r} is no C identifier: use letters, digits and `_`")
    for method in methods:
        function = f"{name}_{method}"
        if not is_identifier(function) or is_reserved(function):
            raise ExportError(f"C cannot have a function called {function!r}")
        if method in (INIT, MESSAGE, STATE):
            raise ExportError(f"the method `{method}` needs another name: `{function}` is taken")


def _rehearsal(scripted: Any, example: Example) -> Callable[[Sequence[object]], Any]:
    """Runs the example on copies, given all the objects that the methods may change."""
    session = (
        scripted.__record__.session if isinstance(scripted, ScriptModule) else scripted.session
    )

    def result(changed: Sequence[object]) -> Any:
        if not state_paths(example.root).keys() >= set(map(id, changed)):
            raise ExportError("that would change more than the model's own state")
        root = example.root
        if root is not None:
            root = session.fork().convert(root, Share.NOTHING)
        arguments = [
            copy.deepcopy(it) if position in example.given else root if it is example.root else it
            for position, it in enumerate(example.arguments)
        ]
        return example.function.emit(example.graph)(*arguments)

    return result


def _write(folder: str, files: Mapping[str, bytes]) -> None:
    """Both files are whole before either takes its place."""
    os.makedirs(folder or ".", exist_ok=True)
    with contextlib.ExitStack() as stack:
        for file, data in files.items():
            stream = stack.enter_context(replacing(os.path.join(folder, file)))
            stream.write(data)
            stream.flush()
