"""`CompilationUnit`: compile functions from source text."""

from __future__ import annotations

import sys
from types import FrameType, FunctionType, ModuleType
from typing import Any

from recursive.binding.callables import ScriptFunction
from recursive.binding.disabling import is_disabled
from recursive.binding.session import Options, Session
from recursive.binding.source_text import Text, scope_of


class CompilationUnit(ModuleType):
    """Compiled functions from strings, as attributes.

        unit = CompilationUnit("def double(x): return 2 * x")
        unit.define("def quadruple(x): return double(double(x))")
        unit.quadruple(x)

    Free names mean what they do in the caller's scope at the time. To compiled code, a unit is
    a module of the user's like any other.
    """

    __slots__ = ("__defined", "__session")

    def __init__(self, source: str | None = None, optimize: bool = True) -> None:
        super().__init__("<string>")
        self.__session = Session(Options(optimize))
        self.__defined: dict[str, Any] = {}
        if source is not None:
            self.__add(source, sys._getframe(1))

    def define(self, source: str) -> None:
        """Add functions, which may call each other and the earlier ones. On an error, add none."""
        self.__add(source, sys._getframe(1))

    def __add(self, source: str, caller: FrameType) -> None:
        text = Text(source, {**scope_of(caller), **self.__defined})
        made = text.define(self.__defined, are_global=True)
        compiled = dict(made)
        for name, fn in made.items():
            if type(fn) is FunctionType and not is_disabled():
                compiled[name] = self.__session.methods.function(fn)
                compiled[name].compile()
        self.__defined.update(made)
        vars(self).update(compiled)

    def __getattr__(self, name: str) -> ScriptFunction:
        known = ", ".join(self.__defined) or "none"
        raise AttributeError(f"this CompilationUnit has no function `{name}`; it has {known}")
