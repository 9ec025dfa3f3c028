"""Optional containers of submodules. They are compiled as the user's own classes are.

Each wraps a plain list or dict, which native code can follow. `__items_in__` names that attribute,
so that it is left out of the names of state: `layers.0.weight`.
"""

from __future__ import annotations

from collections.abc import ItemsView, Iterable, Iterator, KeysView, Mapping, ValuesView
from typing import Any, Self

from recursive.module import Module


class ModuleList(Module):
    """A list of submodules."""

    __items_in__ = "_items"

    def __init__(self, modules: Iterable[Any] | None = None) -> None:
        super().__init__()
        self._items: list[Any] = [] if modules is None else list(modules)

    def __len__(self) -> int:
        return len(self._items)

    def __iter__(self) -> Iterator[Any]:
        return iter(self._items)

    def __reversed__(self) -> Iterator[Any]:
        return iter(self._items[::-1])

    def __getitem__(self, index: int | slice) -> Any:
        if isinstance(index, slice):
            return self._holding(self._items[index])
        return self._items[index]

    def __setitem__(self, index: int, module: Any) -> None:
        self._items[index] = module

    def __delitem__(self, index: int | slice) -> None:
        del self._items[index]

    def __iadd__(self, modules: Iterable[Any]) -> Self:
        return self.extend(modules)

    def append(self, module: Any) -> Self:
        self._items.append(module)
        return self

    def extend(self, modules: Iterable[Any]) -> Self:
        self._items.extend(list(modules))
        return self

    def insert(self, index: int, module: Any) -> None:
        self._items.insert(index, module)

    def pop(self, index: int = -1) -> Any:
        return self._items.pop(index)

    def _holding(self, modules: list[Any]) -> ModuleList:
        return ModuleList(modules)


class Sequential(ModuleList):
    """Passes a value through each module in turn: its `forward`, or else its `__call__`."""

    def __init__(self, *modules: Any) -> None:
        super().__init__(modules)

    def forward(self, x: Any) -> Any:
        for module in self._items:
            x = module.forward(x) if hasattr(module, "forward") else module(x)
        return x

    def add_module(self, name: str, module: object) -> None:
        """Append a module. Its state goes by its position, as the others' does."""
        self.append(module)

    def _holding(self, modules: list[Any]) -> ModuleList:
        return Sequential(*modules)


class ModuleDict(Module):
    """Submodules by name, in the order of insertion."""

    __items_in__ = "_items"

    def __init__(
        self, modules: Mapping[str, Any] | Iterable[tuple[str, Any]] | None = None
    ) -> None:
        super().__init__()
        self._items = {} if modules is None else dict(modules)

    def __len__(self) -> int:
        return len(self._items)

    def __iter__(self) -> Iterator[str]:
        return iter(self._items)

    def __contains__(self, key: object) -> bool:
        return key in self._items

    def __getitem__(self, key: str) -> Any:
        return self._items[key]

    def __setitem__(self, key: str, module: Any) -> None:
        self._items[key] = module

    def __delitem__(self, key: str) -> None:
        del self._items[key]

    def keys(self) -> KeysView[str]:
        return self._items.keys()

    def values(self) -> ValuesView[Any]:
        return self._items.values()

    def items(self) -> ItemsView[str, Any]:
        return self._items.items()

    def update(self, modules: Mapping[str, Any] | Iterable[tuple[str, Any]]) -> None:
        self._items.update(modules)

    def pop(self, key: str) -> Any:
        return self._items.pop(key)

    def add_module(self, name: str, module: object) -> None:
        self._items[name] = module
