"""Installs machine code behind the special methods of a class of handles."""

from __future__ import annotations

import functools
from collections.abc import Callable

from recursive.core.backends.cpython.entry_points.storage import load_or_emit
from recursive.core.backends.cpython.shortcuts import Access
from recursive.core.backends.llvm import abi
from recursive.core.backends.llvm.linker import Linked


def speed_up(cls: type, access: Access) -> None:
    """Put one of the functions of `handle_slots.py` in place, for a class of handles."""
    owner: object = cls
    if access is Access.WRITE:
        field = abi.vectorcall_field(owner := cls.__setattr__)
    else:
        field = id(cls) + (abi.PyType.CALL if access is Access.CALL else abi.PyType.GET_ATTRIBUTE)
    install, slot = _installer(access)
    install(field)
    slot.keep_up_to_date(owner, field)


@functools.cache
def _installer(access: Access) -> tuple[Callable[[int], object], Linked]:
    def emit() -> list[Linked]:
        from recursive.core.backends.cpython import handle_slots

        return handle_slots.emit(access)

    installer, slot = load_or_emit(access.name, emit)
    return installer.builtin("install"), slot
