"""The proxies and the error that confined code gets in place of a forbidden object."""

from __future__ import annotations

import sys
from collections.abc import Callable, Iterator, MutableMapping
from types import MethodType
from typing import Any, NoReturn

from recursive.annotations.identity import Unique
from recursive.core.base import tracebacks
from recursive.core.ir import Span
from recursive.core.objects.stored import CheckingProxy, unguarded
from recursive.core.support.errors import ArchiveError


class Forbidden(ArchiveError):
    """Loaded code tried `action`, which takes the module `needs` in `allow=`."""

    def __init__(self, action: str, needs: str, place: str | None = None) -> None:
        place = place or _running_line()
        super().__init__(action, needs, place)
        self.action, self.needs, self.place = action, needs, place

    def at(self, span: Span) -> Forbidden:
        return Forbidden(self.action, self.needs, str(span))

    def __str__(self) -> str:
        return (
            f"{f'{self.place}: ' if self.place else ''}loaded code may not {self.action}\n"
            f"hint: if you trust the archive, load it with allow=[{self.needs!r}]"
        )


def _running_line() -> str | None:
    for _, frame in tracebacks.compiled_frames():
        return f"{frame.f_code.co_filename}:{frame.f_lineno}"
    return None


class Proxy(Unique):
    __slots__ = ("__weakref__",)

    def __copy__(self) -> Proxy:
        return self

    def __deepcopy__(self, memo: object) -> Proxy:
        return self


class Inert(Proxy):
    """A name that is not permitted. It can be stored and passed around, and nothing else."""

    __slots__ = ("action", "name", "needs")

    def __init__(self, name: str, needs: str, action: str = "") -> None:
        """`action` is what was refused, if that was more than the use of the name."""
        self.name, self.needs, self.action = name, needs, action

    def refusal(self, member: str = "") -> Forbidden:
        if self.action:
            return Forbidden(self.action, self.needs)
        parts = [*self.name.removeprefix("builtins:").split(":"), member]
        return Forbidden(f"use `{'.'.join(filter(None, parts))}`", self.needs)

    def __call__(self, /, *args: object, **kwargs: object) -> NoReturn:
        raise self.refusal()

    __getitem__ = __setitem__ = __delitem__ = __iter__ = __contains__ = __call__
    __enter__ = __exit__ = __instancecheck__ = __subclasscheck__ = __mro_entries__ = __call__
    __array__ = __index__ = __float__ = __call__

    def __repr__(self) -> str:
        return f"<forbidden {self.name}>"


class Guarded(Proxy, CheckingProxy):
    """A callable whose arguments are checked: `check` is called in place of `original`."""

    __slots__ = ("check", "original")

    def __init__(self, original: Any, check: Callable[..., Any]) -> None:
        self.original, self.check = original, check

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        return self.check(*args, **kwargs)

    def __repr__(self) -> str:
        return repr(self.original)


class GuardedMethod(Guarded):
    """A guarded callable that binds to instances, as the method that it stands for does."""

    __slots__ = ()

    def __get__(self, instance: object, owner: type | None = None) -> Any:
        return self if instance is None else MethodType(self, instance)


class GuardedIndexer(Guarded):
    """A guarded object that is subscripted, such as `np.r_`."""

    __slots__ = ()

    def __getitem__(self, key: object) -> Any:
        return self.check(key)


class GuardedClass(Guarded):
    """A guarded class. It works in type tests, and never passes the real class to other code."""

    __slots__ = ()

    def __instancecheck__(self, instance: object) -> bool:
        return isinstance(unguarded(instance), self.original)

    def __subclasscheck__(self, cls: type) -> bool:
        return issubclass(unguarded(cls), self.original)

    def __mro_entries__(self, bases: object) -> tuple[type]:
        return (self.original,)

    def __getitem__(self, parameters: object) -> GuardedClass:
        return self

    def __or__(self, other: object) -> tuple[object, object]:
        return self, type(None) if other is None else other  # which `isinstance` takes as a union

    __ror__ = __or__


class Stream:
    """`sys.stdout` or `sys.stderr`, with no way to close it."""

    __slots__ = ("_name",)

    def __init__(self, name: str) -> None:
        self._name = name

    def write(self, text: str) -> object:
        return getattr(sys, self._name).write(text)

    def flush(self) -> None:
        getattr(sys, self._name).flush()


class Namespace(MutableMapping[str, Any]):
    """A live view of a namespace. The real dict would take any name, with no check."""

    __slots__ = ("_admit", "_check_write", "_names")

    def __init__(
        self,
        names: dict[str, Any],
        check_write: Callable[[str], None],
        admit: Callable[[str, Any], Any] = lambda name, value: value,
    ) -> None:
        self._names, self._check_write, self._admit = names, check_write, admit

    @property  # type: ignore[misc]
    def __class__(self) -> type:
        return dict  # for `isinstance`

    def __getitem__(self, name: str) -> Any:
        return self._admit(name := exact(name), self._names[name])

    def __setitem__(self, name: str, value: Any) -> None:
        self._check_write(name := exact(name))
        self._names[name] = value

    def __delitem__(self, name: str) -> None:
        self._check_write(name := exact(name))
        del self._names[name]

    def __contains__(self, name: object) -> bool:
        return name in self._names

    def __iter__(self) -> Iterator[str]:
        return iter(self._names)

    def __len__(self) -> int:
        return len(self._names)

    def __or__(self, other: dict[str, Any]) -> dict[str, Any]:
        return self.copy() | other

    def __repr__(self) -> str:
        return repr(self.copy())

    def popitem(self) -> tuple[str, Any]:
        name = next(reversed(self._names), "")
        return name, self.pop(name)

    def copy(self) -> dict[str, Any]:
        return {name: self[name] for name in self._names}


def exact(name: Any) -> str:
    """A subclass of `str` could pass a check as one name, and then be looked up as another."""
    if not issubclass(type(name), str):
        raise TypeError(f"attribute name must be string, not {type(name).__name__!r}")
    return str.__str__(name)
