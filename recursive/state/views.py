"""Lists, deques and dicts of submodules, as Python sees them: of handles, and writing through.

A view has the container's own type as a base, and is refilled whenever its slot is read.
"""

from __future__ import annotations

import operator
from collections import OrderedDict, defaultdict, deque
from collections.abc import Callable, Iterator, Mapping
from typing import Any

from recursive.core.objects.directives import Scripted
from recursive.core.objects.instances import CONTAINERS
from recursive.slots import Handle


class ContainerView:
    original: Any
    expose: Callable[[Any], Any]
    """Turns an item of `original` into what Python sees."""
    edit: Callable[[str, tuple[Any, ...], dict[str, Any]], Any]
    """Calls a method of `original` on converted arguments, and checks the outcome."""
    base: Any

    _last_items: list[Any] | None = None
    """What a flat list held when it was last copied, so that `m.layers[i]` in a loop is quick."""

    def refill(self) -> None:
        if isinstance(self, list):
            if not _same_items(self._last_items, self.original):
                list.__setitem__(self, slice(None), list(map(self.expose, self.original)))
                is_flat = not any(issubclass(type(item), CONTAINERS) for item in self.original)
                self._last_items = list(self.original) if is_flat else None
            return
        if isinstance(self, deque):
            deque.__init__(self, map(self.expose, self.original), self.original.maxlen)
            return
        self.base.clear(self)
        for key, item in self.original.items():
            self.base.__setitem__(self, key, self.expose(item))

    def copy(self) -> Any:
        """A container of the same handles that does not write through."""
        plain = self.original.copy()
        replace_contents(plain, self)
        return plain

    def __reduce_ex__(self, protocol: Any) -> Any:
        return self.copy().__reduce_ex__(protocol)


PROXIES = (Handle, Scripted, ContainerView)
"""What Python holds in place of an object, a function and a container of a session's."""


def behind(proxy: Any) -> Any:
    return proxy.__target__ if issubclass(type(proxy), Handle) else proxy.original


def replace_contents(container: Any, source: Any) -> None:
    container.clear()
    container.update(source.items()) if isinstance(container, dict) else container.extend(source)


def _same_items(old: list[Any] | None, new: list[Any]) -> bool:
    return old is not None and len(old) == len(new) and all(map(operator.is_, old, new))


def _writing(name: str) -> Callable[..., Any]:
    def method(self: ContainerView, *args: Any, **kwargs: Any) -> Any:
        args = tuple(list(arg) if _is_lazy(name, arg) else arg for arg in args)
        result = self.edit(name, args, kwargs)
        self.refill()
        return self if result is self.original else self.expose(result)

    return method


def _is_lazy(method: str, argument: Any) -> bool:
    """Whether this is an iterable of items, which must be drawn before they can be converted."""
    if method in ("extend", "extendleft", "__iadd__", "update", "__ior__"):
        return not isinstance(argument, Mapping)
    return method == "__setitem__" and isinstance(argument, Iterator)


def _view_class(base: type, writers: str) -> type[ContainerView]:
    names = f"__setitem__ __delitem__ clear pop {writers}".split()
    return type(
        base.__name__, (ContainerView, base), {"base": base, **{n: _writing(n) for n in names}}
    )


_SEQUENCE_WRITERS = "__iadd__ __imul__ append extend insert remove reverse"
_DICT_WRITERS = "__ior__ popitem setdefault update"

VIEW_CLASSES: dict[type, type[ContainerView]] = {
    list: _view_class(list, f"{_SEQUENCE_WRITERS} sort"),
    deque: _view_class(deque, f"{_SEQUENCE_WRITERS} appendleft extendleft popleft rotate"),
    dict: _view_class(dict, _DICT_WRITERS),
    OrderedDict: _view_class(OrderedDict, f"{_DICT_WRITERS} move_to_end"),
    defaultdict: _view_class(defaultdict, f"{_DICT_WRITERS} __missing__"),
}
