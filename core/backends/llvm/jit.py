"""Compile an LLVM module for this CPU, and load it into the process."""

from __future__ import annotations

import functools
import hashlib
import sys
import zlib
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from typing import Literal

import llvmlite

from recursive.annotations.lazy_dataclasses import dataclass
from recursive.core.backends.llvm import capi, elf, ir, linker, optimiser, tiers
from recursive.core.backends.llvm.linker import Import, Loaded
from recursive.core.support.locking import COMPILER
from recursive.core.support.switches import is_on

_REVISION = 4
"""Raise it when the settings or the passes change, or code made with the old ones stays in use."""


@dataclass(frozen=True)
class Processor:
    """What schedules need to know about a CPU."""

    vector_bytes: int
    vector_registers: int
    has_fma: bool = False
    """Whether it is known to multiply and add with one rounding."""


@functools.cache
def host() -> Processor:
    triple, _, listed = capi.host()
    features = listed.split(",")
    has_fma = "+fma" in features
    if "+avx512f" in features:
        return Processor(64, 32, has_fma)
    if "+avx2" in features:
        return Processor(32, 16, has_fma)
    return Processor(16, 32 if triple.startswith(("aarch64", "arm64")) else 16, has_fma)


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
def _toolchain() -> str:
    """All that decides the machine code, besides the module itself."""
    return repr((capi.host(), llvmlite.__version__, _REVISION))


def load(
    module: ir.Module, *exports: str, imports: Iterable[Import] = (), patience: int = 0
) -> Loaded:
    """Compile `module`, or find it compiled, and empty it.

    With `patience` it may start as quick code, which is hot after so many counted calls.
    """
    variables = tuple(it.name for it in module.variables if it.initial and not it.is_constant)
    text, needed = str(module), tuple(imports)
    module.clear()
    key = hashlib.sha256((_toolchain() + text).encode()).hexdigest()

    def quick_code() -> bytes:
        return _object_file(key + "quick", tiers.for_quick_code(text), "quick")

    with COMPILER:
        if patience and has_quick_code():
            compressed = zlib.compress(text.encode(), 1)
            source = tiers.Source(key, compressed, exports, variables, needed, patience)
            with suppress(elf.CannotLoad):
                return tiers.link(source, quick_code)
        for library in linker.libraries(needed):
            library.hasten()  # meanwhile, on another core
        code = _object_file(key, tiers.for_optimiser(text), "foreground")
        return linker.link(code, exports, needed)


def has_quick_code() -> bool:
    """Gates need our own loader. Without FMA, LLVM may round a constant `fmuladd` differently."""
    is_ours = sys.platform == "linux" and capi.host()[0].startswith("x86_64")
    return is_ours and host().has_fma and not is_on("NO_QUICK_CODE")


def _object_file(key: str, text: str, user: Literal["quick", "foreground"]) -> bytes:
    return tiers.object_file(key, lambda: optimiser.object_file(text, optimiser.host_machine(user)))
