"""A compiler for ordinary Python classes written with NumPy.

fast = recursive.script(Model())
fast(x)  # native code, NumPy's answer
"""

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
    ScriptError,
    TraceMismatch,
    TracerWarning,
)
from recursive.core.threads import get_num_threads, set_num_threads
from recursive.freezing import freeze
from recursive.markers import Attribute, Buffer, Parameter
from recursive.module import Module
from recursive.replication import replicate
from recursive.script_module import ScriptModule
from recursive.scripting import explain, script
from recursive.strings import CompilationUnit
from recursive.subclassing import script_method
from recursive.tracing.api import trace
from recursive.tracing.compiling import compile

__all__ = [
    "ArchiveError",
    "ArgumentError",
    "Attribute",
    "Buffer",
    "CompilationUnit",
    "CompileError",
    "CompilerWarning",
    "ExportError",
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
    "annotate",
    "compile",
    "explain",
    "export",
    "freeze",
    "get_num_threads",
    "ignore",
    "is_scripting",
    "load",
    "replicate",
    "save",
    "script",
    "script_method",
    "set_num_threads",
    "trace",
    "unused",
]
