"""The Python side of a converted object, and the subclasses that users write of it.

Compiled code works on real instances of the user's class, and a `ScriptModule` is a handle on one.
So `class M(ScriptModule)` really derives from `Authored`, and calling `M` makes an instance,
scripts it, and gives the handle.
"""

from __future__ import annotations

import inspect
import sys
from abc import ABCMeta
from collections.abc import Callable, Iterator, Mapping
from types import FunctionType
from typing import TYPE_CHECKING, Any, Generic, NoReturn, Protocol, Self, TypeVar

from numpy.typing import DTypeLike

from recursive.annotations.declared import describe
from recursive.binding import handles
from recursive.binding.archiving import Archives
from recursive.binding.callables import ScriptCallable
from recursive.binding.disabling import is_disabled
from recursive.binding.extending import define_methods
from recursive.core.objects.directives import export
from recursive.core.objects.instances import attributes
from recursive.core.objects.introspection import functions_in
from recursive.core.support.errors import ArgumentError, ScriptError
from recursive.core.support.files import File
from recursive.module import Module
from recursive.slots import Handle, unwrap
from recursive.state import tree
from recursive.state.checks import check_deletable
from recursive.state_dict import astype

if TYPE_CHECKING:
    from recursive.binding.session import Session
    from recursive.core.ir import Graph
    from recursive.slots import ModuleRecord

T = TypeVar("T")
H = TypeVar("H", bound=type)

_OPTIMIZE = "_script_optimize"


def script_method(method: T) -> T:
    """Compile a method of a `ScriptModule` subclass once the outermost `__init__` has returned.

    class Scale(ScriptModule):
        def __init__(self, gain):
            super().__init__()
            self.gain = Parameter(gain)

        @script_method
        def forward(self, x):
            return x * self.gain
    """
    if not all(isinstance(fn, FunctionType) for fn in functions_in(method)):
        raise ArgumentError(f"@script_method takes a method, found {describe(method)}")
    return export(method)


class ScriptClass(ABCMeta):
    """The class of `ScriptModule` and its subclasses. As an `ABCMeta`, it mixes with `ABC`."""

    def __new__(
        mcs, name: str, bases: tuple[type, ...], namespace: dict[str, Any], /, **options: Any
    ) -> ScriptClass:
        if namespace.get("__module__") != __name__:  # as it is for the classes of handles too
            ours = (Authored if issubclass(it, Handle) or it is Module else it for it in bases)
            bases = tuple(dict.fromkeys(ours))
        return super().__new__(mcs, name, bases, namespace, **options)

    def __call__(cls, /, *args: Any, **kwargs: Any) -> Any:
        if issubclass(cls, Handle):  # an empty module, for `define` to fill
            cls = ScriptClass(cls.__name__, (Authored,), {"__module__": "<string>"})
        instance = type.__call__(cls, *args, **kwargs)
        return _scripted(instance, vars(instance).pop(_OPTIMIZE, True))

    def __subclasscheck__(cls, other: type) -> bool:
        if not issubclass(cls, Handle):
            return super().__subclasscheck__(other)
        is_authored = Handle in cls.__bases__ and type.__subclasscheck__(Authored, other)
        return is_authored or type.__subclasscheck__(cls, other)

    def __instancecheck__(cls, instance: object) -> bool:
        if issubclass(cls, Handle):
            return type.__instancecheck__(cls, instance)
        return super().__instancecheck__(instance)


class Authored(Module, metaclass=ScriptClass):
    """What `ScriptModule` stands for among the bases of a class."""

    __is_sealed__ = True
    """Python may not delete a slot, or replace a submodule."""

    def __init__(self, optimize: bool = True) -> None:
        super().__init__()
        vars(self)[_OPTIMIZE] = optimize

    def define(self, source: str) -> None:
        """As `ScriptModule.define`, for `__init__` to call."""
        define_methods(self, source, sys._getframe(1))


def _scripted(instance: Authored, optimize: bool) -> Any:
    """Unlike `script`, it needs no entry, and leaves an unmarked `forward` to its first use."""
    from recursive.binding.session import Options, Session, entries_of  # which imports this

    if is_disabled():
        return instance
    session = Session(Options(optimize))
    module = session.handle_on(session.convert(instance))
    session.entry_names = list(dict.fromkeys(entries_of(unwrap(module))))
    session.share_program()
    return module


class _Overridable:
    """A member of `ScriptModule` that the user's member of the same name overrides."""

    def __init__(self, name: str, ours: Any) -> None:
        self._name, self._ours = name, ours

    def __get__(self, handle: ScriptModule | None, cls: type) -> Any:
        if handle is not None and handles.has_member(handle.__target__, self._name):
            return handles.read(handle, self._name)
        return self._ours.__get__(handle, cls)


def _overridable(cls: H) -> H:
    for name, member in list(vars(cls).items()):
        if not name.startswith("_"):
            setattr(cls, name, _Overridable(name, member))
    return cls


def _of_main_entry(name: str) -> Any:
    return property(lambda module: getattr(main_entry(module), name))


@_overridable
class ScriptModule(Handle, metaclass=ScriptClass):
    """What `script` gives for an object: its state and its compiled methods, by name.

    The user's names win over those below, which stay reachable as `ScriptModule.train(module)`.
    An instance of a subclass is scripted when its `__init__` returns: see `script_method`.
    """

    __slots__ = ()

    if TYPE_CHECKING:  # mypy takes a class whose `__init__` is assigned for `Any`
        __record__: ModuleRecord[Session]

        def __init__(self, optimize: bool = True) -> None: ...

    else:
        __init__ = Authored.__init__  # for a subclass that names this class in place of `super()`

    # These work on the object behind a handle as they do on a `Module`.
    train, eval = Module.train, Module.eval
    named_parameters, parameters = Module.named_parameters, Module.parameters
    named_buffers, buffers = Module.named_buffers, Module.buffers
    state_dict, load_state_dict = Module.state_dict, Module.load_state_dict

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

    def define(self, source: str) -> None:
        """Compile the `def`s in a string as methods of this one module."""
        define_methods(unwrap(self), source, sys._getframe(1))

    def save(self, file: File, extra_files: Mapping[str, str | bytes] | None = None) -> None:
        """As `recursive.save`."""
        Archives.save(self, file, extra_files)

    @property
    def original_name(self) -> str:
        return type(unwrap(self)).__name__

    graph: Graph = _of_main_entry("graph")
    code: str = _of_main_entry("code")
    schema: str = _of_main_entry("schema")
    hits: int = _of_main_entry("hits")
    misses: int = _of_main_entry("misses")

    def graph_for(self, /, *args: Any, **kwargs: Any) -> Graph:
        return main_entry(self).graph_for(*args, **kwargs)

    def clear_cache(self) -> None:
        main_entry(self).clear_cache()

    if TYPE_CHECKING:  # at run time, only on the handles of objects that have a main entry

        def __call__(self, *args: Any, **kwargs: Any) -> Any: ...

    def __getattr__(self, name: str) -> Any:
        if name == "__signature__" and (main := handles.main_name(unwrap(self))):
            return inspect.signature(self.__record__.session.methods.entry(self.__record__, main))
        return handles.read(self, name)

    def __setattr__(self, name: str, value: Any) -> None:
        handles.write(self, name, value)

    def __delattr__(self, name: str) -> None:
        check_deletable(self.__record__, name)
        delattr(unwrap(self), name)
        self.__record__.slots.kinds.pop((name,), None)
        self.__record__.slots.transient -= {name}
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
        return f"ScriptModule {tree.format_tree(unwrap(self))}"


if TYPE_CHECKING:  # what type checkers are told of the objects that `script` takes and gives
    F = TypeVar("F", covariant=True)

    class HasForward(Protocol[F]):
        @property
        def forward(self) -> F: ...

    class TypedModule(ScriptModule, Any, Generic[F]):  # type: ignore[misc]
        """Types cannot add a `__call__` to the model's class, so `Any` stands for that class."""

        forward: F
        __call__: F  # type: ignore[assignment]


def main_entry(module: ScriptModule) -> ScriptCallable:
    """The method that a call runs or, with none, the first of the entries."""
    record = module.__record__
    names = (handles.main_name(record.target), *record.session.entry_names)
    for name in names:
        if name and handles.has_member(record.target, name):
            method = record.session.methods.getter(record, name)
            method = method or record.session.methods.entry(record, name)
            if isinstance(method, ScriptCallable):
                return method
            if issubclass(type(method), Handle):
                return main_entry(method)
    raise ScriptError(f"{record.place} has no compiled `forward` or `__call__`; name a method")
