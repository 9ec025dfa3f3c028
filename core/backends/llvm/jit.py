"""Optimise an LLVM module for this CPU, and load it into the process."""

from __future__ import annotations

import functools
import hashlib
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any

import llvmlite
import llvmlite.binding as llvm

from recursive.annotations.lazy_dataclasses import dataclass
from recursive.core.backends.llvm import ir, optimiser
from recursive.core.backends.llvm.linker import Import, Loaded, link
from recursive.core.support import disk
from recursive.core.support.locking import COMPILER

_REVISION = 3
"""Raise it when the settings or the passes change, or code made with the old ones stays in use."""
_MAX_RECENT = 256

_recent: dict[bytes, bytes] = {}
"""Object files by the digest of their module, the least recently used first."""


@dataclass(frozen=True)
class Processor:
    """What schedules need to know about a CPU."""

    vector_bytes: int
    vector_registers: int


@functools.cache
def host() -> Processor:
    features = llvm.get_host_cpu_features()
    if features.get("avx512f"):
        return Processor(64, 32)
    if features.get("avx2"):
        return Processor(32, 16)
    is_arm = llvm.get_process_triple().startswith(("aarch64", "arm64"))
    return Processor(16, 32 if is_arm else 16)


_chosen: ContextVar[Processor | None] = ContextVar("target", default=None)


def target() -> Processor:
    """The CPU for which code is being written."""
    return _chosen.get() or host()


@contextmanager
def writing_for(cpu: Processor) -> Iterator[None]:
    token = _chosen.set(cpu)
    try:
        yield
    finally:
        _chosen.reset(token)


@functools.cache
def machine() -> Any:
    llvm.initialize_native_target()
    llvm.initialize_native_asmprinter()
    return llvm.Target.from_triple(llvm.get_process_triple()).create_target_machine(
        cpu=llvm.get_host_cpu_name(),
        features=llvm.get_host_cpu_features().flatten(),
        opt=optimiser.SPEED_LEVEL,
        reloc="pic",
        codemodel="small",
    )


def optimise(text: str) -> Any:
    return optimiser.optimise(text, machine())


@functools.cache
def _toolchain() -> str:
    """All that decides the machine code, besides the module itself."""
    cpu = (
        llvm.get_process_triple(),
        llvm.get_host_cpu_name(),
        llvm.get_host_cpu_features().flatten(),
    )
    return repr((cpu, llvmlite.__version__, llvm.llvm_version_info, _REVISION))


def _object_code(text: str, digest: bytes) -> bytes:
    code = _recent.pop(digest, None) or disk.cached(
        _toolchain() + text, lambda: machine().emit_object(optimise(text))
    )
    _recent[digest] = code
    if len(_recent) > _MAX_RECENT:
        del _recent[next(iter(_recent))]
    return code


def load(module: ir.Module, *exports: str, imports: Iterable[Import] = ()) -> Loaded:
    """Compile `module`, or find it compiled, and empty it."""
    text = str(module)
    module.clear()
    digest = hashlib.sha256(text.encode()).digest()
    with COMPILER:
        return link(_object_code(text, digest), exports, tuple(imports))
