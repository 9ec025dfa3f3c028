"""Optional containers of submodules. They are compiled as the user's own classes are.

Each wraps a plain list or dict, which native code can follow. `__items_in__` names that attribute,
so that it is left out of the names of state: `layers.0.weight`.
"""

from __future__ import annotations

from collections.abc import ItemsView, Iterable, Iterator, KeysView, Mapping, ValuesView
from typing import Any, Self

from recursive.module import Module, checked_name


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
            return ModuleList(self._items[index])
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


class Sequential(ModuleList):
    """Passes a value through each stage in turn. One mapping gives the stages names."""

    _stage_names: tuple[str, ...] = ()
    """Of the first so many stages. That of a stage with none is empty."""

    def __init__(self, *modules: Any) -> None:
        if len(modules) == 1 and isinstance(modules[0], Mapping) and not _is_stage(modules[0]):
            super().__init__(modules[0].values())
            self._stage_names = tuple(map(checked_name, modules[0]))
        else:
            super().__init__(modules)

    def forward(self, x: Any) -> Any:
        for module in self._items:
            x = module(x) if _has_own_call(module) else module.forward(x)
        return x

    def __getitem__(self, index: int | slice | str) -> Any:
        if isinstance(index, slice):
            part = Sequential()
            part._items = self._items[index]
            if self._stage_names:
                part._stage_names = tuple(self._all_names()[index])
            return part
        return self._items[self._position(index) if isinstance(index, str) else index]

    def __setitem__(self, index: int | str, module: Any) -> None:
        self._items[self._position(index) if isinstance(index, str) else index] = module

    def __delitem__(self, index: int | slice | str) -> None:
        index = self._position(index) if isinstance(index, str) else index
        if self._stage_names:
            del (names := self._all_names())[index]
            self._stage_names = tuple(names)
        del self._items[index]

    def __getattr__(self, name: str) -> Any:
        if _is_public(self, name) and name in self._stage_names:
            return self[name]
        raise _no_attribute(self, name)

    def __setattr__(self, name: str, value: Any) -> None:
        if _is_public(self, name) and name in self._stage_names and name not in vars(self):
            self[name] = value
        else:
            super().__setattr__(name, value)

    def insert(self, index: int, module: Any) -> None:
        if self._stage_names:
            (names := self._all_names()).insert(index, "")
            self._stage_names = tuple(names)
        self._items.insert(index, module)

    def pop(self, index: int | str = -1) -> Any:
        module = self[index]
        del self[index]
        return module

    def add_module(self, name: str, module: object) -> None:
        """Replace the stage of that name, or append one. Among unnamed stages it has no name."""
        if name and name in self._stage_names:
            self[name] = module
            return
        if self._stage_names or not self._items:
            self._stage_names = (*self._all_names(), checked_name(name))
        self._items.append(module)

    def _all_names(self) -> list[str]:
        return [*self._stage_names, *[""] * (len(self._items) - len(self._stage_names))]

    def _position(self, name: str) -> int:
        for position, known in enumerate(self._stage_names):
            if known == name:
                return position
        raise KeyError(name)


def _is_stage(value: object) -> bool:
    return callable(value) or hasattr(type(value), "forward")


def _has_own_call(stage: Any) -> bool:
    """Not that of `Module`, through which nested stages would look like a recursion."""
    if isinstance(stage, Module):
        return type(stage).__call__ is not Module.__call__
    return callable(stage) or not hasattr(stage, "forward")


def _is_public(container: Module, name: str) -> bool:
    """Whether an item may have this name as an attribute too. No protocol ever finds an item."""
    return name[:1] != "_" and name != "training" and not hasattr(type(container), name)


def _no_attribute(container: Module, name: str) -> AttributeError:
    message = f"{type(container).__name__!r} object has no attribute {name!r}"
    return AttributeError(message, name=name, obj=container)


class ModuleDict(Module):
    """Submodules by name, in the order of insertion. They are attributes too."""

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

    def __getattr__(self, name: str) -> Any:
        if _is_public(self, name) and name in getattr(self, "_items", ()):
            return self._items[name]
        raise _no_attribute(self, name)

    def __setattr__(self, name: str, value: Any) -> None:
        if (
            _is_public(self, name)
            and name in getattr(self, "_items", ())
            and name not in vars(self)
        ):
            self._items[name] = value
        else:
            super().__setattr__(name, value)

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
