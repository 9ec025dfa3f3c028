"""Globals and the members of modules, which Python may rebind at any time.

A function, class, module or number is folded, under an assumption. One that has been seen to
change is looked up in the prologue instead, so that a counter costs no further plans. So is an
array or another mutable object, which a plan should not keep alive.
"""

from __future__ import annotations

import types
from typing import Any

from recursive.core.base.profile import Item
from recursive.core.objects.libraries import is_library_namespace
from recursive.core.ops.python import UNBOUND
from recursive.core.specialise import dicts
from recursive.core.specialise.context import Context
from recursive.core.specialise.loading import is_foldable
from recursive.core.specialise.outcomes import Unsupported
from recursive.core.specialise.symbols import Known, Symbol
from recursive.core.support.remedies import Remedy


def read_global(cx: Context, name: str) -> Symbol:
    """`MISSING` for a name that only the module's own code will assign."""
    bindings = cx.frame.function.bindings
    namespace, scope, value = bindings.namespace, bindings.scope_of(name), bindings.peek(name)
    is_assigned = name in bindings.assigned and (scope is namespace or name not in scope)
    if name not in scope and not is_assigned:
        raise Unsupported(f"`{name}` is not defined yet", Remedy.DEFINE)
    if bindings.is_fixed:
        return cx.loader.adopt_constant(value, (id(scope), Item(name)))
    if is_assigned:
        return _look_up(cx, namespace, name, value)
    if scope is not namespace:
        cx.assumptions.about_name(namespace, name)
    return read_name(cx, scope, name, value)


def read_name(cx: Context, scope: dict[str, Any], name: str, value: object) -> Symbol:
    """Of a name that is in `scope` itself."""
    if not (cx.target.is_exported or _is_steady(cx, scope, name)):
        return _look_up(cx, scope, name, value)
    cx.assumptions.about_name(scope, name)
    return cx.loader.adopt_constant(value, (id(scope), Item(name)))


def _is_steady(cx: Context, scope: dict[str, Any], name: str) -> bool:
    value, path = scope[name], (id(scope), Item(name))
    if name in cx.speculation.volatile:
        return False
    if type(value) is types.FunctionType:
        return not cx.loader.is_made_anew(value, path)
    if callable(value) or type(value) is types.ModuleType:  # another needs a plan of its own
        return is_foldable(value) or is_library_namespace(scope)
    return is_foldable(value) and not cx.profile.has_varied(path, id(value))


def _look_up(cx: Context, scope: dict[str, Any], name: str, value: object) -> Symbol:
    """`value` is what the sandbox makes of it. Loaded code binds only what it already holds."""
    if value is not scope.get(name, UNBOUND):
        raise Unsupported(f"`{name}` is checked in loaded code", Remedy.USE_ORIGINAL)
    return dicts.lookup(cx, cx.loader.adopt_constant(scope, id(scope)), Known(name))
