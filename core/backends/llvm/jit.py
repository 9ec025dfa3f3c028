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
from recursive.core.support.ahead import Ahead
from recursive.core.support.locking import COMPILER
from recursive.core.support.switches import is_on

_REVISION = 4
"""Raise it when the settings or the passes change, or code made with the old ones stays in use."""

tiers.in_background(capi.preload)  # whoever imports this file has many more to import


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


class Translation:
    """A module on its way to machine code, which may be found compiled. It empties the module.

    With `patience` it may start as quick code, which is hot after so many counted calls.
    """

    def __init__(self, module: ir.Module, patience: int = 0) -> None:
        variables = (it.name for it in module.variables if it.initial and not it.is_constant)
        self._variables, self._text = tuple(variables), str(module)
        module.clear()
        self._key = hashlib.sha256((_toolchain() + self._text).encode()).hexdigest()
        self._patience = patience if has_quick_code() else 0
        self._ahead: Ahead[bytes] | None = None

    def start(self) -> None:
        """Let another thread begin, since the caller has other work to do before `load`."""
        is_quick = bool(self._patience)
        if not any(map(tiers.has_object_file, {self._key, self._key_of(is_quick)})):
            work = functools.partial(_translate, self._text, is_quick, "background")
            self._ahead = Ahead(work, tiers.in_background)

    def load(self, *exports: str, imports: Iterable[Import] = ()) -> Loaded:
        needed = tuple(imports)
        with COMPILER:
            if self._patience:
                text = zlib.compress(self._text.encode(), 1)
                source = tiers.Source(
                    self._key, text, exports, self._variables, needed, self._patience
                )
                with suppress(elf.CannotLoad):
                    return tiers.link(source, lambda: self._object_file(is_quick=True))
                self._ahead = None
            for library in linker.libraries(needed):
                library.hasten()  # meanwhile, on another core
            return linker.link(self._object_file(is_quick=False), exports, needed)

    def _key_of(self, is_quick: bool) -> str:
        return self._key + "quick" * is_quick

    def _object_file(self, is_quick: bool) -> bytes:
        def generate() -> bytes:
            ahead, self._ahead = self._ahead, None
            return (ahead and ahead.take()) or _translate(self._text, is_quick, "foreground")

        return tiers.object_file(self._key_of(is_quick), generate)


def load(module: ir.Module, *exports: str, imports: Iterable[Import] = ()) -> Loaded:
    """Optimised code for `module`, which is left empty."""
    return Translation(module).load(*exports, imports=imports)


def has_quick_code() -> bool:
    """Gates need our own loader. Without FMA, LLVM may round a constant `fmuladd` differently."""
    is_ours = sys.platform == "linux" and capi.host()[0].startswith("x86_64")
    return is_ours and host().has_fma and not is_on("NO_QUICK_CODE")


def _translate(text: str, is_quick: bool, thread: Literal["foreground", "background"]) -> bytes:
    text = tiers.for_quick_code(text) if is_quick else tiers.for_optimiser(text)
    return optimiser.object_file(text, optimiser.host_machine(thread, is_quick))
