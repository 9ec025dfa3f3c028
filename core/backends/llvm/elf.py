"""Load an x86-64 ELF object file, which takes far less time and memory than loading LLVM does.

    code and constants | a jump and an address for each import | variables, on pages of their own

It is all one mapping, so any part is within 32 bits of any other, wherever the system puts it.
"""

from __future__ import annotations

import ctypes
import functools
import mmap
import struct
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from recursive.core.library.c_routines import c_function

_MAGIC, _MACHINE = b"\x7fELF\x02\x01", b"\x3e\x00"
_SYMBOLS, _RELOCATIONS, _ZEROS, _UNWINDING = 2, 4, 8, 0x70000001
"""Types of section."""
_IS_WRITTEN, _IS_LOADED, _IS_PER_THREAD = 0x1, 0x2, 0x400
_ABSOLUTE, _RELATIVE, _CALL, _BY_TABLE = 1, 2, 4, (9, 41, 42)
"""Types of relocation."""
_JUMP = b"\xff\x25\x02\0\0\0\xcc\xcc"
"""To the address in the next word."""
_STUB_BYTES = len(_JUMP) + 8


class CannotLoad(Exception):
    """The file is for another machine, or needs more than this loader knows."""


class _Section(NamedTuple):
    name: int
    type: int
    flags: int
    address: int
    offset: int
    size: int
    link: int
    target: int
    alignment: int
    entry_size: int


def load(
    file: bytes, exports: Sequence[str], imports: Mapping[str, int]
) -> tuple[tuple[int, ...], mmap.mmap]:
    """The addresses of `exports`, and the memory that they lie in.

    An import takes the place of a global symbol that the file defines, wherever the file uses it.
    """
    if not file.startswith(_MAGIC) or file[18:20] != _MACHINE:
        raise CannotLoad
    start, count = struct.unpack_from("<40xQ12xH", file)
    headers = struct.iter_unpack("<IIQQQQIIQQ", file[start : start + 64 * count])
    sections = [*map(_Section._make, headers)]

    def contents(section: _Section) -> bytes:
        return file[section.offset : section.offset + section.size]

    table = next(section for section in sections if section.type == _SYMBOLS)
    strings = contents(sections[table.link])
    symbols = [*struct.iter_unpack("<I2xHQ8x", contents(table))]
    places, stubs, fixed_bytes, total = _lay_out(sections, _STUB_BYTES * len(symbols))
    memory = mmap.mmap(-1, total, flags=mmap.MAP_PRIVATE)
    base = ctypes.addressof(ctypes.c_char.from_buffer(memory))
    for index, place in places.items():
        if sections[index].type != _ZEROS:
            memory[place : place + sections[index].size] = contents(sections[index])

    addresses, by_name = [], {}
    for number, (offset, section, value) in enumerate(symbols):
        name = strings[offset : strings.index(0, offset)].decode()
        if section or not name:
            by_name[name] = base + places.get(section, 0) + value
            address = imports.get(name, by_name[name])
        else:
            address = imports.get(name) or _in_process(name)
        addresses.append(address)
        struct.pack_into("<8sQ", memory, stubs + _STUB_BYTES * number, _JUMP, address)

    for section in sections:
        if section.type == _RELOCATIONS and section.target in places:
            for offset, kind, number, addend in struct.iter_unpack("<QIIq", contents(section)):
                place, stub = places[section.target] + offset, base + stubs + _STUB_BYTES * number
                _relocate(memory, place, base + place, kind, addresses[number], stub, addend)

    _make_executable(base, fixed_bytes)
    return tuple(by_name[name] for name in exports), memory


class Gates:
    """Jumps whose addresses stay the same when their targets change."""

    def __init__(self, count: int) -> None:
        size = _rounded_up(8 * count or 1, mmap.PAGESIZE)
        memory = mmap.mmap(-1, 2 * size, flags=mmap.MAP_PRIVATE)
        memory.write((_JUMP[:2] + struct.pack("<i", size - 6) + _JUMP[6:]) * count)
        self._targets = (ctypes.c_uint64 * count).from_buffer(memory, size)
        _make_executable(base := ctypes.addressof(self._targets) - size, size)
        self.addresses = tuple(range(base, base + 8 * count, 8))

    def aim(self, targets: Sequence[int]) -> None:
        for gate, target in enumerate(targets):
            self._targets[gate] = target


def _make_executable(start: int, size: int) -> None:
    protect = c_function("mprotect", ctypes.c_int, ctypes.c_void_p, ctypes.c_size_t, ctypes.c_int)
    if protect(start, size, mmap.PROT_READ | mmap.PROT_EXEC):
        raise CannotLoad


def _lay_out(sections: Sequence[_Section], stub_bytes: int) -> tuple[dict[int, int], int, int, int]:
    """The offset of each section and of the stubs, the bytes that stay fixed, and all the bytes."""
    places: dict[int, int] = {}

    def add(end: int, is_written: bool) -> int:
        for index, section in enumerate(sections):
            if section.flags & _IS_PER_THREAD or section.alignment > mmap.PAGESIZE:
                raise CannotLoad
            is_loaded = section.flags & _IS_LOADED and section.type != _UNWINDING
            if is_loaded and bool(section.flags & _IS_WRITTEN) == is_written:
                places[index] = _rounded_up(end, section.alignment or 1)
                end = places[index] + section.size
        return end

    stubs = _rounded_up(add(0, is_written=False), _STUB_BYTES)
    fixed_bytes = _rounded_up(stubs + stub_bytes, mmap.PAGESIZE)
    return places, stubs, fixed_bytes, add(fixed_bytes, is_written=True)


def _relocate(
    memory: mmap.mmap, place: int, here: int, kind: int, target: int, stub: int, addend: int
) -> None:
    if kind == _ABSOLUTE:
        struct.pack_into("<Q", memory, place, target + addend)
        return
    if kind in _BY_TABLE:
        target = stub + len(_JUMP)
    elif kind == _CALL and not _is_near(target + addend - here):
        target = stub
    elif kind not in (_CALL, _RELATIVE) or not _is_near(target + addend - here):
        raise CannotLoad
    struct.pack_into("<i", memory, place, target + addend - here)


def _is_near(distance: int) -> bool:
    return -(1 << 31) <= distance < 1 << 31


def _rounded_up(size: int, unit: int) -> int:
    return -(-size // unit) * unit


@functools.cache
def _in_process(name: str) -> int:
    try:
        return ctypes.c_void_p.from_buffer(ctypes.pythonapi[name]).value or 0
    except AttributeError:
        raise CannotLoad from None
