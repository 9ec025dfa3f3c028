"""A compiler for ordinary Python classes written with NumPy.

fast = recursive.script(Model())
fast(x)  # native code, NumPy's answer
"""

import importlib
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from recursive.archive import load, save
    from recursive.callables import ScriptFunction, ScriptMethod
    from recursive.containers import ModuleDict, ModuleList, Sequential
    from recursive.core.directives import annotate, export, ignore, is_scripting, unused
    from recursive.core.errors import (
        ArchiveError,
        ArgumentError,
        CompileError,
        CompilerWarning,
        ExportError,
        GradientError,
        ScriptError,
        TraceMismatch,
        TracerWarning,
        VerifyError,
    )
    from recursive.core.gradients.directives import differentiate
    from recursive.core.threads import get_num_threads, set_num_threads
    from recursive.exporting import to_onnx
    from recursive.exporting.native import to_native
    from recursive.freezing import freeze
    from recursive.gradients import grad, value_and_grad
    from recursive.markers import Attribute, Buffer, Parameter
    from recursive.module import Module
    from recursive.replication import replicate
    from recursive.script_module import ScriptModule
    from recursive.scripting import explain, script
    from recursive.strings import CompilationUnit
    from recursive.subclassing import script_method
    from recursive.tracing.api import trace
    from recursive.tracing.compiling import compile
    from recursive.verifying import verify

__all__ = [
    "ArchiveError",
    "ArgumentError",
    "Attribute",
    "Buffer",
    "CompilationUnit",
    "CompileError",
    "CompilerWarning",
    "ExportError",
    "GradientError",
    "Module",
    "ModuleDict",
    "ModuleList",
    "Parameter",
    "ScriptError",
    "ScriptFunction",
    "ScriptMethod",
    "ScriptModule",
    "Sequential",
    "TraceMismatch",
    "TracerWarning",
    "VerifyError",
    "annotate",
    "compile",
    "differentiate",
    "explain",
    "export",
    "freeze",
    "get_num_threads",
    "grad",
    "ignore",
    "is_scripting",
    "load",
    "replicate",
    "save",
    "script",
    "script_method",
    "set_num_threads",
    "to_native",
    "to_onnx",
    "trace",
    "unused",
    "value_and_grad",
    "verify",
]

_HOMES = {
    "ArchiveError": "core.errors",
    "ArgumentError": "core.errors",
    "Attribute": "markers",
    "Buffer": "markers",
    "CompilationUnit": "strings",
    "CompileError": "core.errors",
    "CompilerWarning": "core.errors",
    "ExportError": "core.errors",
    "GradientError": "core.errors",
    "Module": "module",
    "ModuleDict": "containers",
    "ModuleList": "containers",
    "Parameter": "markers",
    "ScriptError": "core.errors",
    "ScriptFunction": "callables",
    "ScriptMethod": "callables",
    "ScriptModule": "script_module",
    "Sequential": "containers",
    "TraceMismatch": "core.errors",
    "TracerWarning": "core.errors",
    "VerifyError": "core.errors",
    "annotate": "core.directives",
    "compile": "tracing.compiling",
    "differentiate": "core.gradients.directives",
    "explain": "scripting",
    "export": "core.directives",
    "freeze": "freezing",
    "get_num_threads": "core.threads",
    "grad": "gradients",
    "ignore": "core.directives",
    "is_scripting": "core.directives",
    "load": "archive",
    "replicate": "replication",
    "save": "archive",
    "script": "scripting",
    "script_method": "subclassing",
    "set_num_threads": "core.threads",
    "to_native": "exporting.native",
    "to_onnx": "exporting",
    "trace": "tracing.api",
    "unused": "core.directives",
    "value_and_grad": "gradients",
    "verify": "verifying",
}
"""Each name is imported at its first use, so that `import recursive` costs next to nothing."""


def __dir__() -> list[str]:
    return sorted({*globals(), *__all__})


if not TYPE_CHECKING:  # or a misspelt name would pass

    def __getattr__(name):
        if name not in _HOMES:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        found = getattr(importlib.import_module(f"{__name__}.{_HOMES[name]}"), name)
        return globals().setdefault(name, found)
