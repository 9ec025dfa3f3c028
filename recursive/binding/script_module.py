"""The Python side of a converted object."""

from __future__ import annotations

import inspect
import sys
from collections.abc import Callable, Iterator, Mapping
from typing import TYPE_CHECKING, Any, NoReturn, Self, TypeVar

from numpy.typing import DTypeLike

from recursive.binding import handles
from recursive.binding.archiving import Archives
from recursive.binding.callables import ScriptCallable
from recursive.binding.extending import define_methods
from recursive.binding.subclassing import Authored, ScriptClass
from recursive.core.objects.instances import attributes
from recursive.core.support.errors import ScriptError
from recursive.core.support.files import File
from recursive.slots import Handle, Kind, unwrap
from recursive.state import tree
from recursive.state.arrays import Array
from recursive.state.checks import check_deletable
from recursive.state_dict import IncompatibleKeys, astype, load_state_dict, state_dict

if TYPE_CHECKING:
    from recursive.binding.session import Session
    from recursive.core.ir import Graph
    from recursive.slots import Record

H = TypeVar("H", bound=type)


class _Yielding:
    """A member of `ScriptModule` that the user's member of the same name overrides."""

    def __init__(self, name: str, ours: Any) -> None:
        self._name, self._ours = name, ours

    def __get__(self, handle: ScriptModule | None, cls: type) -> Any:
        if handle is not None and handles.has_member(handle.__record__, self._name):
            return handles.read(handle, self._name)
        return self._ours.__get__(handle, cls)


def _yielding_to_the_user(cls: H) -> H:
    for name, member in list(vars(cls).items()):
        if not name.startswith("_"):
            setattr(cls, name, _Yielding(name, member))
    return cls


@_yielding_to_the_user
class ScriptModule(Handle, metaclass=ScriptClass):
    """What `script` gives for an object: its state and its compiled methods, by name.

    The user's names win over those below, which stay reachable as `ScriptModule.train(module)`.
    An instance of a subclass is scripted when its `__init__` returns: see `script_method`.
    """

    __slots__ = ()

    if TYPE_CHECKING:  # mypy takes a class whose `__init__` is assigned for `Any`
        __record__: Record[Session]

        def __init__(self, optimize: bool = True) -> None: ...

    else:
        __init__ = Authored.__init__  # for a subclass that names this class in place of `super()`

    def train(self, mode: bool = True) -> Self:
        """Set `training` on this module and on all below it."""
        tree.set_training(self, mode)
        return self

    def eval(self) -> Self:
        tree.set_training(self, False)
        return self

    def named_parameters(self) -> Iterator[tuple[str, Array]]:
        return tree.named_arrays(unwrap(self), Kind.PARAMETER)

    def parameters(self) -> Iterator[Array]:
        return (array for _, array in ScriptModule.named_parameters(self))

    def named_buffers(self) -> Iterator[tuple[str, Array]]:
        return tree.named_arrays(unwrap(self), Kind.BUFFER)

    def buffers(self) -> Iterator[Array]:
        return (array for _, array in ScriptModule.named_buffers(self))

    def named_children(self) -> Iterator[tuple[str, ScriptModule]]:
        handle_on = self.__record__.session.handle_on
        return ((name, handle_on(child)) for name, child in tree.named_children(unwrap(self)))

    def children(self) -> Iterator[ScriptModule]:
        return (child for _, child in ScriptModule.named_children(self))

    def named_modules(self) -> Iterator[tuple[str, ScriptModule]]:
        handle_on = self.__record__.session.handle_on
        return ((name, handle_on(module)) for name, module in tree.named_modules(unwrap(self)))

    def modules(self) -> Iterator[ScriptModule]:
        return map(self.__record__.session.handle_on, tree.modules(unwrap(self)))

    def apply(self, fn: Callable[[ScriptModule], object]) -> Self:
        """Call `fn` on every module, children before their parents."""
        for module in tree.children_first(unwrap(self)):
            fn(self.__record__.session.handle_on(module))
        return self

    def astype(self, dtype: DTypeLike) -> Self:
        """Cast the floating-point parameters and buffers. The original is left as it is."""
        astype(unwrap(self), dtype)
        self.__record__.session.executor.invalidate()  # a `Final` array may have been replaced
        return self

    def state_dict(self) -> dict[str, Array]:
        """The parameters and buffers by dotted name. Only one not in C order is a copy."""
        return state_dict(unwrap(self))

    def load_state_dict(self, state: Mapping[str, Any], strict: bool = True) -> IncompatibleKeys:
        """Copy values into the parameters and buffers: all of them or, on an error, none."""
        return load_state_dict(unwrap(self), state, strict)

    def define(self, source: str) -> None:
        """Compile the `def`s in a string as methods of this one module."""
        define_methods(unwrap(self), source, sys._getframe(1))

    def save(self, file: File, extra_files: Mapping[str, str | bytes] | None = None) -> None:
        """As `recursive.save`."""
        Archives.save(self, file, extra_files)

    @property
    def original_name(self) -> str:
        return type(unwrap(self)).__name__

    @property
    def graph(self) -> Graph:
        return main_entry(self).graph

    @property
    def code(self) -> str:
        return main_entry(self).code

    @property
    def schema(self) -> str:
        return main_entry(self).schema

    @property
    def hits(self) -> int:
        return main_entry(self).hits

    @property
    def misses(self) -> int:
        return main_entry(self).misses

    def graph_for(self, /, *args: Any, **kwargs: Any) -> Graph:
        return main_entry(self).graph_for(*args, **kwargs)

    def clear_cache(self) -> None:
        main_entry(self).clear_cache()

    if TYPE_CHECKING:  # at run time, only on the handles of objects that have a main entry

        def __call__(self, *args: Any, **kwargs: Any) -> Any: ...

    def __getattr__(self, name: str) -> Any:
        if name == "__signature__" and (main := handles.main_name(record := self.__record__)):
            return inspect.signature(record.session.methods.entry(record, main))
        return handles.read(self, name)

    def __setattr__(self, name: str, value: Any) -> None:
        handles.write(self, name, value)

    def __delattr__(self, name: str) -> None:
        check_deletable(self.__record__, name)
        delattr(unwrap(self), name)
        self.__record__.slots.kinds.pop((name,), None)
        handles.forget(self, name)
        self.__record__.session.release()

    def __dir__(self) -> list[str]:
        return sorted({*dir(ScriptModule), *dir(self.__class__), *attributes(unwrap(self))})

    @property  # type: ignore[misc]
    def __class__(self) -> type:
        """Lets a handle pass `isinstance` tests for the user's class too."""
        return type(unwrap(self))

    def __eq__(self, other: object) -> bool:
        return True if unwrap(other) is unwrap(self) else NotImplemented

    def __hash__(self) -> int:
        return object.__hash__(unwrap(self))

    def __deepcopy__(self, memo: dict[int, Any]) -> ScriptModule:
        """An independent module, which shares not even its parameters."""
        return self.__record__.session.deepcopy(unwrap(self), memo)

    def __copy__(self) -> NoReturn:
        raise TypeError("a ScriptModule cannot be shallowly copied; use copy.deepcopy")

    def __reduce_ex__(self, protocol: object) -> tuple[Any, ...]:
        return Archives.reduce(self)

    def __dask_tokenize__(self) -> str:
        return Archives.token(self)

    def __repr__(self) -> str:
        return f"ScriptModule {tree.outline(unwrap(self))}"


def main_entry(module: ScriptModule) -> ScriptCallable:
    """The method that a call runs or, with none, the first of the entries."""
    record = module.__record__
    names = (handles.main_name(record), *record.session.entry_names)
    for name in names:
        if name and handles.has_member(record, name):
            method = record.session.methods.getter(record, name)
            method = method or record.session.methods.entry(record, name)
            if isinstance(method, ScriptCallable):
                return method
            if issubclass(type(method), Handle):
                return main_entry(method)
    raise ScriptError(f"{record.place} has no compiled `forward` or `__call__`; name a method")
