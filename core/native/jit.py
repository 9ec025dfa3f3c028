"""Optimise an LLVM module for this CPU, and load it into the process."""

from __future__ import annotations

import functools
import itertools
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass
from typing import Any

import llvmlite
import llvmlite.binding as llvm
from llvmlite import ir

from recursive.core.locking import COMPILER
from recursive.core.native import cache

_SPEED_LEVEL = 2
_REVISION = 1
"""Raise it when the settings below change, or cached code made with the old ones stays in use."""

_library_numbers = itertools.count()


@dataclass(frozen=True)
class Target:
    """What schedules need to know about a CPU."""

    vector_bytes: int
    vector_registers: int


@functools.cache
def host() -> Target:
    features = llvm.get_host_cpu_features()
    if features.get("avx512f"):
        return Target(64, 32)
    if features.get("avx2"):
        return Target(32, 16)
    is_arm = llvm.get_process_triple().startswith(("aarch64", "arm64"))
    return Target(16, 32 if is_arm else 16)


_chosen: ContextVar[Target | None] = ContextVar("target", default=None)


def target() -> Target:
    """The CPU for which code is being written."""
    return _chosen.get() or host()


@contextmanager
def writing_for(cpu: Target) -> Iterator[None]:
    token = _chosen.set(cpu)
    try:
        yield
    finally:
        _chosen.reset(token)


@functools.cache
def _machine() -> Any:
    llvm.initialize_native_target()
    llvm.initialize_native_asmprinter()
    return llvm.Target.from_triple(llvm.get_process_triple()).create_target_machine(
        cpu=llvm.get_host_cpu_name(),
        features=llvm.get_host_cpu_features().flatten(),
        opt=_SPEED_LEVEL,
        reloc="pic",
        codemodel="small",
    )


@functools.cache
def _linker() -> Any:
    # JITLink puts a module's sections in one mapping. The older linker maps each by itself, and
    # aborts if a large array between them puts them out of reach of a 32-bit offset.
    return llvm.create_lljit_compiler(_machine(), use_jit_link=True, suppress_errors=True)


def optimise(text: str, machine: Any = None) -> Any:
    machine = machine or _machine()
    module = llvm.parse_assembly(text)
    module.triple, module.data_layout = machine.triple, str(machine.target_data)
    module.verify()
    options = llvm.create_pipeline_tuning_options(speed_level=_SPEED_LEVEL)
    # Kernels arrive vectorised and unrolled; doing it again costs only compile time.
    options.loop_vectorization = options.slp_vectorization = options.loop_unrolling = False
    passes = llvm.create_pass_builder(machine, options)
    passes.getModulePassManager().run(module, passes)
    return module


@functools.cache
def _toolchain() -> str:
    """All that decides the machine code, besides the module itself."""
    cpu = (
        llvm.get_process_triple(),
        llvm.get_host_cpu_name(),
        llvm.get_host_cpu_features().flatten(),
    )
    return repr((cpu, llvmlite.__version__, llvm.llvm_version_info, _SPEED_LEVEL, _REVISION))


def _object_code(text: str) -> bytes:
    return cache.cached(_toolchain() + text, lambda: _machine().emit_object(optimise(text)))


@dataclass(frozen=True)
class Loaded:
    """Machine code, which stays in memory while this object lives."""

    address: int
    _library: Any


@functools.lru_cache(maxsize=256)
def _load(text: str, entry: str, symbols: tuple[tuple[str, int], ...]) -> Loaded:
    with COMPILER:
        builder = llvm.JITLibraryBuilder().add_object_img(_object_code(text))
        for name, address in symbols:
            builder.import_symbol(name, address)
        builder.add_current_process().export_symbol(entry)
        library = builder.link(_linker(), f"recursive{next(_library_numbers)}")
        return Loaded(library[entry], library)


def load(module: ir.Module, entry: str, symbols: Mapping[str, int] | None = None) -> Loaded:
    """Compile `module`, or find it compiled, and empty it. `symbols` adds to the process's."""
    text = str(module)
    for block in (block for function in module.functions for block in function.blocks):
        block.instructions.clear()  # megabytes, in cycles that the collector would find late
    return _load(text, entry, tuple((symbols or {}).items()))
