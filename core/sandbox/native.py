"""The sandbox's rules while specialising.

Native code does only what needs no check. Everything else is left to the base tier, whose guards
then decide, so the two tiers cannot disagree.
"""

from __future__ import annotations

import copy
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from recursive.core.objects.introspection import is_module
from recursive.core.objects.stored import unguarded
from recursive.core.sandbox.proxies import Forbidden, Guarded, Proxy, Stream
from recursive.core.specialise.calls import Keywords
from recursive.core.specialise.context import Context
from recursive.core.specialise.outcomes import Unsupported
from recursive.core.specialise.symbols import (
    Built,
    Known,
    Symbol,
    class_of,
    describe,
    is_built,
    name_of,
)
from recursive.core.support.remedies import Remedy

if TYPE_CHECKING:
    from recursive.core.sandbox.sandbox import Sandbox

_PLAIN = (np.ndarray, list, tuple, dict, int, float, type(None))
_SAFE_RULES = (copy.copy, copy.deepcopy, getattr, hasattr, setattr)
"""Guarded functions whose rules come back here for each attribute, or take only numbers."""


class NativeRules:
    def __init__(self, sandbox: Sandbox) -> None:
        self._sandbox = sandbox

    def read(self, cx: Context, owner: Symbol, name: str) -> Symbol | None:
        """The attribute, or None if it may be read in the usual way."""
        if isinstance(owner, Known) and is_module(owner.value):
            return self._member(cx, owner.value, name)
        cls = class_of(owner.parts[1] if is_built(owner, super) else owner)
        if isinstance(owner, Known) and self._sandbox.attributes.is_free_on(owner.value, name):
            return None
        if self._sandbox.attributes.is_free(cls, name) or (cls is np.ndarray and name == "view"):
            return None
        if name == "__class__" and not (is_built(owner, super) or issubclass(cls, Proxy)):
            return Known(self._sandbox.admit(cls))
        if cls in _PLAIN and not hasattr(cls, name):
            return None
        raise _checked(f"`.{name}` of {describe(owner)}")

    def _member(self, cx: Context, module: Any, name: str) -> Symbol | None:
        try:
            found = self._sandbox.member(module, name)
        except Forbidden:
            cx.ir.exit()
        except AttributeError:
            found = None
        if (found is None and name not in vars(module)) or type(found) is Stream:
            raise _checked(f"`{module.__name__}.{name}`")
        return Known(found) if isinstance(found, Proxy) else None

    def check_write(self, owner: Symbol, name: str) -> None:
        if not self._sandbox.attributes.is_freely_written(class_of(owner), name):
            raise _checked(f"assigning `.{name}` of {describe(owner)}")
        try:
            self._sandbox.masking.note_names([name])
        except Forbidden:
            raise _checked(f"assigning `.{name}`") from None

    def call(
        self, cx: Context, callee: Any, args: Sequence[Symbol], kwargs: Keywords
    ) -> Symbol | None:
        """The result, or None if the call may be made in the usual way."""
        if callee is isinstance and len(args) == 2 and not _is_proxy(cx.member(args[0])):
            return cx.rules.apply(cx, isinstance, [args[0], _real_classes(args[1])], kwargs)
        if callee is isinstance or (callee is callable and any(map(_is_proxy, args))):
            raise _checked(f"this call of `{callee.__name__}`")
        if not isinstance(callee, Proxy):
            return None
        if not isinstance(callee, Guarded):
            cx.ir.exit()
        if callee.original is type and len(args) == 1 and not _is_proxy(cx.member(args[0])):
            found = cx.rules.apply(cx, type, args, kwargs)
            assert isinstance(found, Known)
            return Known(self._sandbox.admit(found.value))
        if any(callee.original is safe for safe in _SAFE_RULES):
            return cx.rules.apply(cx, callee.original, args, kwargs)
        raise _checked(f"`{name_of(callee.original)}`")


def _checked(what: str) -> Unsupported:
    return Unsupported(f"{what} is checked in loaded code", Remedy.USE_ORIGINAL)


def _is_proxy(symbol: Symbol) -> bool:
    return isinstance(symbol, Known) and isinstance(symbol.value, Proxy)


def _real_classes(classes: Symbol) -> Symbol:
    if isinstance(classes, Built):
        return classes.with_parts(map(_real_classes, classes.parts))
    return Known(unguarded(classes.value)) if isinstance(classes, Known) else classes
