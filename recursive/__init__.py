"""A compiler for ordinary Python classes written with NumPy.

fast = recursive.script(Model())
fast(x)  # native code, NumPy's answer
"""

import importlib
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from recursive.api.compiling import compile
    from recursive.api.freezing import freeze
    from recursive.api.gradients import grad, value_and_grad
    from recursive.api.replication import replicate
    from recursive.api.scripting import explain, save, script
    from recursive.api.tracing import trace
    from recursive.api.units import CompilationUnit
    from recursive.api.verifying import verify
    from recursive.archive import load
    from recursive.binding.callables import ScriptFunction, ScriptMethod
    from recursive.binding.script_module import ScriptModule
    from recursive.binding.subclassing import script_method
    from recursive.containers import ModuleDict, ModuleList, Sequential
    from recursive.core.autodiff.directives import differentiate
    from recursive.core.objects.directives import annotate, export, ignore, is_scripting, unused
    from recursive.core.support.errors import (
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
    from recursive.core.support.threads import get_num_threads, set_num_threads
    from recursive.exporting import to_onnx
    from recursive.exporting.native import to_native
    from recursive.markers import Attribute, Buffer, Parameter
    from recursive.module import Module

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
    "ArchiveError": "core.support.errors",
    "ArgumentError": "core.support.errors",
    "Attribute": "markers",
    "Buffer": "markers",
    "CompilationUnit": "api.units",
    "CompileError": "core.support.errors",
    "CompilerWarning": "core.support.errors",
    "ExportError": "core.support.errors",
    "GradientError": "core.support.errors",
    "Module": "module",
    "ModuleDict": "containers",
    "ModuleList": "containers",
    "Parameter": "markers",
    "ScriptError": "core.support.errors",
    "ScriptFunction": "binding.callables",
    "ScriptMethod": "binding.callables",
    "ScriptModule": "api.scripting",
    "Sequential": "containers",
    "TraceMismatch": "core.support.errors",
    "TracerWarning": "core.support.errors",
    "VerifyError": "core.support.errors",
    "annotate": "core.objects.directives",
    "compile": "api.compiling",
    "differentiate": "core.autodiff.directives",
    "explain": "api.scripting",
    "export": "core.objects.directives",
    "freeze": "api.freezing",
    "get_num_threads": "core.support.threads",
    "grad": "api.gradients",
    "ignore": "core.objects.directives",
    "is_scripting": "core.objects.directives",
    "load": "archive",
    "replicate": "api.replication",
    "save": "api.scripting",
    "script": "api.scripting",
    "script_method": "binding.subclassing",
    "set_num_threads": "core.support.threads",
    "to_native": "exporting.native",
    "to_onnx": "exporting",
    "trace": "api.tracing",
    "unused": "core.objects.directives",
    "value_and_grad": "api.gradients",
    "verify": "api.verifying",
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
