"""The few functions of llvmlite's library that turn assembly into an object file.

llvmlite's own wrappers are slow to import, and hold one lock round every call, so that no module
could be optimised while another is translated. Here each module has a context of its own. Only the
long calls release the GIL, since a thread may wait 5 ms to get it back.
"""

from __future__ import annotations

import ctypes
import functools
import os
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from typing import Any

import llvmlite
from llvmlite.utils import get_library_name

_PATH = os.path.join(llvmlite.__path__[0], "binding", get_library_name())
_TYPES: dict[str, Any] = {"p": ctypes.c_void_p, "i": ctypes.c_int, "n": ctypes.c_size_t, "v": None}
_LONG_CALLS = ("ParseAssembly", "RunNewModulePassManager", "TargetMachineEmitToMemory")
_SPEED_LEVEL = 2


def preload() -> None:
    """Map the library, which takes milliseconds, without the GIL that `CDLL` would hold."""
    dlopen = ctypes.CFUNCTYPE(ctypes.c_void_p, ctypes.c_char_p, ctypes.c_int)
    dlopen(("dlopen", ctypes.pythonapi))(os.fsencode(_PATH), os.RTLD_NOW | ctypes.DEFAULT_MODE)


@functools.cache
def _library() -> ctypes.CDLL:
    return ctypes.CDLL(_PATH)


@functools.cache
def _function(name: str, signature: str) -> Callable[..., Any]:
    """`signature` has a letter for the result, and then one for each parameter."""
    prototype = ctypes.CFUNCTYPE if name in _LONG_CALLS else ctypes.PYFUNCTYPE
    return prototype(*(_TYPES[letter] for letter in signature))((f"LLVMPY_{name}", _library()))


def _call(name: str, signature: str, *arguments: object) -> Any:
    encoded = (it.encode() if isinstance(it, str) else it for it in arguments)
    return _function(name, signature)(*encoded)


def _with_text(name: str, signature: str, *arguments: object) -> tuple[Any, str]:
    """Call a function whose last parameter receives a string, such as an error's."""
    result = _call(name, signature, *arguments, ctypes.byref(place := ctypes.c_char_p()))
    text = (place.value or b"").decode(errors="replace")
    _call("DisposeString", "vp", place)
    return result, text


def _checked(name: str, signature: str, *arguments: object) -> Any:
    result, error = _with_text(name, signature, *arguments)
    if error:
        raise RuntimeError(f"LLVM: {error}")
    return result


@functools.cache
def host() -> tuple[str, str, str]:
    """This process's triple, its CPU, and the features that it has and lacks."""
    triple, cpu, features = (
        _with_text(name, "vp")[1]
        for name in ("GetProcessTriple", "GetHostCPUName", "GetHostCPUFeatures")
    )
    return triple, cpu, ",".join(sorted(filter(None, features.split(","))))


@functools.cache
def _initialise(is_foreign: bool) -> None:
    every = "AllTargetInfos", "AllTargets", "AllTargetMCs", "AllAsmPrinters"
    for name in every if is_foreign else ("NativeTarget", "NativeAsmPrinter"):
        _call(f"Initialize{name}", "v")


class TargetMachine:
    """A code generator, which lasts for good, for one thread at a time.

    A quick one selects instructions and allocates registers in a single sweep.
    """

    def __init__(
        self,
        triple: str,
        cpu: str,
        features: str,
        *,
        is_quick: bool = False,
        relocation: str = "pic",
        code_model: str = "small",
        abi: str = "",
    ) -> None:
        _initialise(triple != host()[0])
        self.triple, self.is_quick = triple, is_quick
        target = _checked("GetTargetFromTriple", "ppp", triple)
        level = 0 if is_quick else _SPEED_LEVEL
        options = triple, cpu, features, level, relocation, code_model, False, False, abi
        self.handle = _call("CreateTargetMachine", "pppppippiip", target, *options)
        if not self.handle:
            raise RuntimeError(f"LLVM has no code generator for `{triple}`")
        data = _call("CreateTargetMachineData", "pp", self.handle)
        self.data_layout = _with_text("CopyStringRepOfTargetData", "vpp", data)[1]
        _call("DisposeTargetData", "vp", data)


class Module:
    def __init__(self, handle: int, machine: TargetMachine) -> None:
        self._handle, self._machine = handle, machine

    def __str__(self) -> str:
        return _with_text("PrintModuleToString", "vpp", self._handle)[1]

    def add_attribute(self, function: str, attribute: str) -> None:
        kind = _call("GetEnumAttributeKindForName", "ipn", attribute, len(attribute))
        if found := _call("GetNamedFunction", "ppp", self._handle, function):
            _call("AddFunctionAttr", "vpi", found, kind)

    def run(self, passes: Sequence[str] | None) -> None:
        """None stands for the standard pipeline, less its vectorisers and its unroller."""
        with ExitStack() as made:

            def own(kind: str, handle: int) -> int:
                made.callback(_call, f"Dispose{kind}", "vp", handle)
                return handle

            options = own("PipelineTuningOptions", _call("CreatePipelineTuningOptions", "p"))
            for option in ("LoopVectorization", "SLPVectorization", "LoopUnrolling"):
                _call(f"PTOSet{option}", "vpi", options, False)
            builder = _call("CreatePassBuilder", "ppp", self._machine.handle, options)
            own("PassBuilder", builder)
            if passes is None:
                manager = _call("buildPerModuleDefaultPipeline", "ppi", builder, _SPEED_LEVEL)
            else:
                manager = _call("CreateNewModulePassManager", "p")
            own("NewModulePassManger", manager)  # as the library spells it
            for name in passes or ():
                _call(f"module_Add{name}Pass", "vp", manager)
            _call("RunNewModulePassManager", "vppp", manager, self._handle, builder)

    def object_file(self) -> bytes:
        handles = self._machine.handle, self._handle
        buffer = _checked("TargetMachineEmitToMemory", "pppip", *handles, True)
        start, size = _call("GetBufferStart", "pp", buffer), _call("GetBufferSize", "np", buffer)
        contents = ctypes.string_at(start, size)
        _call("DisposeMemoryBuffer", "vp", buffer)
        return contents


@contextmanager
def parsed(text: str, machine: TargetMachine) -> Iterator[Module]:
    """The module, verified. It is gone afterwards."""
    context = _call("ContextCreate", "p")
    try:
        handle = _checked("ParseAssembly", "pppp", context, text)
        _call("SetTarget", "vpp", handle, machine.triple)
        _call("SetDataLayout", "vpp", handle, machine.data_layout)
        _checked("VerifyModule", "ipp", handle)
        yield Module(handle, machine)
    finally:
        _call("ContextDispose", "vp", context)  # and with it the module
