"""Subclasses of `ScriptModule`.

Compiled code works on real instances of the user's class, and a `ScriptModule` is a handle on one.
So `class M(ScriptModule)` really derives from `Authored`, and calling `M` makes an instance,
scripts it, and gives the handle.
"""

from __future__ import annotations

import sys
from abc import ABCMeta
from types import FunctionType
from typing import Any, TypeVar

from recursive.annotations.declared import describe
from recursive.binding.disabling import is_disabled
from recursive.binding.extending import define_methods
from recursive.binding.handles import has_member
from recursive.core.objects.directives import export
from recursive.core.objects.introspection import functions_in
from recursive.core.support.errors import ArgumentError
from recursive.module import Module
from recursive.slots import Handle

T = TypeVar("T")

_OPTIMIZE = "_script_optimize"
_HANDLES = "recursive.binding.script_module"
"""The module that `ScriptModule` and the classes of handles say they are from."""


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
        if namespace.get("__module__") not in (_HANDLES, __name__):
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
    from recursive.binding.session import Options, Session, exported_names  # which imports this

    if is_disabled():
        return instance
    session = Session(Options(optimize))
    module = session.handle_on(session.convert(instance))
    main = [name for name in ("forward", "__call__") if has_member(module.__record__, name)]
    session.entry_names = list(dict.fromkeys([*main, *exported_names(type(instance))]))
    session.share_program()
    return module
