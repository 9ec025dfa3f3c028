"""Object files in the process's memory, with all that another process needs to load them again."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterable
from typing import Any, NamedTuple
from weakref import WeakValueDictionary

import numpy as np

from recursive.core.backends.llvm import abi, elf
from recursive.core.library import c_routines
from recursive.core.support.locking import COMPILER

_loaded: WeakValueDictionary[Hashable, Loaded] = WeakValueDictionary()


class Import(NamedTuple):
    """A symbol that the process does not export. `find(*arguments)` is its address, in any."""

    name: str
    find: Callable[..., int | None]
    arguments: tuple[object, ...] = ()


class Loaded:
    """Machine code, which stays in memory while this object lives."""

    def __init__(self, recipe: tuple[Any, ...], addresses: tuple[int, ...], memory: object) -> None:
        self._recipe, self._memory = recipe, memory
        self.addresses = addresses
        """Of the functions that it exports."""

    @property
    def address(self) -> int:
        (address,) = self.addresses
        return address

    def keep_up_to_date(self, owner: object, field: int, export: int) -> None:
        """The word at `field` has the address of an export, and lasts as long as `owner`."""

    def hasten(self) -> None:
        """Have it optimised soon, if it is not."""

    def __reduce__(self) -> tuple[Any, ...]:
        return link, self._recipe


def link(code: bytes, exports: tuple[str, ...], imports: tuple[Import, ...]) -> Loaded:
    """`code` is optimised, so the libraries that it calls must soon be too."""
    for library in libraries(imports):
        library.hasten()
    with COMPILER:
        symbols = resolve(imports)
        if (loaded := _loaded.get(key := (code, exports, imports))) is None:
            placed: tuple[tuple[int, ...], object]
            try:
                placed = elf.load(code, exports, symbols)
            except elf.CannotLoad:
                from recursive.core.backends.llvm import jitlink  # late: it brings in LLVM

                placed = jitlink.load(code, exports, symbols)
            loaded = _loaded[key] = Loaded((code, exports, imports), *placed)
        return loaded


def resolve(imports: Iterable[Import]) -> dict[str, int]:
    symbols = dict(c_routines.numpy_symbols())
    for name, find, arguments in imports:
        if not (address := find(*arguments)):
            raise LookupError(f"`{name}` was not found")
        symbols[name] = address
    return symbols


def libraries(imports: Iterable[Import]) -> list[Loaded]:
    """The other modules that these come from."""
    given = (argument for it in imports for argument in it.arguments)
    return [*dict.fromkeys(argument for argument in given if isinstance(argument, Loaded))]


class Linked(NamedTuple):
    """A function that is ready to call. Its table ends with its code, and so keeps that."""

    table: tuple[Any, ...]
    export: int

    @property
    def address(self) -> int:
        return _address_of(self.table[-1], self.export)

    def keep_up_to_date(self, owner: object, field: int) -> None:
        self.table[-1].keep_up_to_date(owner, field, self.export)

    def as_import(self, name: str) -> Import:
        return Import(name, _address_of, (self.table[-1], self.export))

    def builtin(self, name: str, *own: object, takes_keywords: bool = True) -> Callable[..., Any]:
        """A new function object for a `Builtin`, whose table starts with `own`."""
        return abi.new_builtin(name, self.address, own + self.table[len(own) :], takes_keywords)

    def keep_builtin_up_to_date(self, builtin: Callable[..., Any]) -> None:
        """Only for one that no user can get hold of, as its hash follows its code."""
        definition = abi.word_at(id(builtin) + abi.PyBuiltin.DEFINITION)
        self.keep_up_to_date(builtin, definition + abi.MethodDefinition.FUNCTION)


def _address_of(code: Loaded, export: int) -> int:
    return code.addresses[export]


class Scratch(np.ndarray[Any, Any]):
    """Words in a table that code keeps from call to call. Each process starts from `initial`."""

    initial: tuple[int, ...]

    def __new__(cls, *initial: int) -> Scratch:
        words = super().__new__(cls, (len(initial),), np.int64)
        words[:] = words.initial = tuple(map(int, initial))
        return words

    def __reduce__(self) -> tuple[Any, ...]:
        return Scratch, self.initial
