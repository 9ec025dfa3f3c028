"""Link with LLVM the object files that `elf.py` cannot, and unload them when nothing calls them."""

from __future__ import annotations

import functools
import itertools
import weakref
from collections.abc import Mapping, Sequence
from typing import Any

import llvmlite.binding as llvm
import numpy as np

from recursive.core.backends.llvm import capi
from recursive.core.support.locking import COMPILER

_LIBRARIES_PER_LINKER = 32
"""A linker keeps 9 kB of each library that it has unloaded, until it goes itself."""

_library_numbers = itertools.count()
_unused: list[tuple[Any, Any]] = []
"""Libraries that wait to be unloaded, each with its linker."""


@functools.cache
def _machine() -> Any:
    llvm.initialize_native_target()
    llvm.initialize_native_asmprinter()
    triple, cpu, features = capi.host()
    target = llvm.Target.from_triple(triple)
    return target.create_target_machine(cpu, features, reloc="pic", codemodel="small")


@functools.lru_cache(maxsize=1)
def _linker(generation: int) -> Any:
    # JITLink puts a module's sections in one mapping. The older linker maps each by itself, and
    # aborts if a large array between them puts them out of reach of a 32-bit offset.
    return llvm.create_lljit_compiler(_machine(), use_jit_link=True, suppress_errors=True)


def load(
    code: bytes, exports: Sequence[str], symbols: Mapping[str, int]
) -> tuple[tuple[int, ...], object]:
    """The addresses of `exports`, and what keeps them valid. Hold the compiler's lock."""
    _unload_unused()
    builder = llvm.JITLibraryBuilder().add_object_img(code)
    for name, address in symbols.items():
        builder.import_symbol(name, address)
    builder.add_current_process()
    for name in exports:
        builder.export_symbol(name)
    number = next(_library_numbers)
    linker = _linker(number // _LIBRARIES_PER_LINKER)
    library = builder.link(linker, f"recursive{number}")
    # The collector finalises all of a dead cycle first, when a `__del__` there may yet call the
    # code. It does not track arrays, so this one goes only with the last reference to it.
    anchor = np.empty(0)
    weakref.finalize(anchor, _retire, library, linker).atexit = False
    return tuple(library[name] for name in exports), anchor


def _retire(library: Any, linker: Any) -> None:
    """This may run in any thread at any time, so it must not wait for the lock."""
    _unused.append((library, linker))
    if COMPILER.acquire(blocking=False):
        try:
            _unload_unused()
        finally:
            COMPILER.release()


def _unload_unused() -> None:
    while _unused:
        library, _outlives_it = _unused.pop()
        library.close()
