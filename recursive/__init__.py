"""A compiler for ordinary Python classes written with NumPy.

fast = recursive.script(Model())
fast(x)  # native code, NumPy's answer
"""

import importlib
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from recursive.api.compiling import compile as compile
    from recursive.api.freezing import freeze as freeze
    from recursive.api.gradients import grad as grad
    from recursive.api.gradients import value_and_grad as value_and_grad
    from recursive.api.profiling import profile as profile
    from recursive.api.replication import replicate as replicate
    from recursive.api.scripting import explain as explain
    from recursive.api.scripting import save as save
    from recursive.api.scripting import script as script
    from recursive.api.summarising import summary as summary
    from recursive.api.tracing import trace as trace
    from recursive.api.units import CompilationUnit as CompilationUnit
    from recursive.api.verifying import verify as verify
    from recursive.archive import load as load
    from recursive.binding.callables import ScriptFunction as ScriptFunction
    from recursive.binding.callables import ScriptMethod as ScriptMethod
    from recursive.binding.derivatives import differentiate as differentiate
    from recursive.binding.script_module import ScriptModule as ScriptModule
    from recursive.binding.script_module import script_method as script_method
    from recursive.containers import ModuleDict as ModuleDict
    from recursive.containers import ModuleList as ModuleList
    from recursive.containers import Sequential as Sequential
    from recursive.core.objects.directives import annotate as annotate
    from recursive.core.objects.directives import export as export
    from recursive.core.objects.directives import ignore as ignore
    from recursive.core.objects.directives import is_scripting as is_scripting
    from recursive.core.objects.directives import unused as unused
    from recursive.core.support.errors import ArchiveError as ArchiveError
    from recursive.core.support.errors import ArgumentError as ArgumentError
    from recursive.core.support.errors import CompileError as CompileError
    from recursive.core.support.errors import CompilerWarning as CompilerWarning
    from recursive.core.support.errors import ExportError as ExportError
    from recursive.core.support.errors import GradientError as GradientError
    from recursive.core.support.errors import ScriptError as ScriptError
    from recursive.core.support.errors import TraceMismatch as TraceMismatch
    from recursive.core.support.errors import TracerWarning as TracerWarning
    from recursive.core.support.errors import VerifyError as VerifyError
    from recursive.core.support.threads import get_num_threads as get_num_threads
    from recursive.core.support.threads import set_num_threads as set_num_threads
    from recursive.exporting import to_native as to_native
    from recursive.exporting import to_onnx as to_onnx
    from recursive.markers import Attribute as Attribute
    from recursive.markers import Buffer as Buffer
    from recursive.markers import Parameter as Parameter
    from recursive.module import Module as Module

__version__ = "0.1.0"

_PUBLIC = {
    "api.compiling": ["compile"],
    "api.freezing": ["freeze"],
    "api.gradients": ["grad", "value_and_grad"],
    "api.profiling": ["profile"],
    "api.replication": ["replicate"],
    "api.scripting": ["ScriptModule", "explain", "save", "script"],
    "api.summarising": ["summary"],
    "api.tracing": ["trace"],
    "api.units": ["CompilationUnit"],
    "api.verifying": ["verify"],
    "archive": ["load"],
    "binding.callables": ["ScriptFunction", "ScriptMethod"],
    "binding.derivatives": ["differentiate"],
    "binding.script_module": ["script_method"],
    "containers": ["ModuleDict", "ModuleList", "Sequential"],
    "core.objects.directives": ["annotate", "export", "ignore", "is_scripting", "unused"],
    "core.support.errors": [
        *("ArchiveError", "ArgumentError", "CompileError", "CompilerWarning", "ExportError"),
        *("GradientError", "ScriptError", "TraceMismatch", "TracerWarning", "VerifyError"),
    ],
    "core.support.threads": ["get_num_threads", "set_num_threads"],
    "exporting": ["to_native", "to_onnx"],
    "markers": ["Attribute", "Buffer", "Parameter"],
    "module": ["Module"],
}
"""By module. Each name is imported at its first use, to keep `import recursive` quick."""
_HOMES = {name: home for home, names in _PUBLIC.items() for name in names}


def __dir__() -> list[str]:
    return sorted({*globals(), *_HOMES})


if not TYPE_CHECKING:  # or a misspelt name would pass
    __all__ = sorted(_HOMES)

    def __getattr__(name):
        if name not in _HOMES:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        from recursive.core.support.collector import collecting_rarely

        with collecting_rarely():
            found = getattr(importlib.import_module(f"{__name__}.{_HOMES[name]}"), name)
        return globals().setdefault(name, found)
