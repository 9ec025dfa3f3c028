"""Generated code for a call, which finds the compiled version of its callee.

    f(x)       becomes      resolve(f)(x)

The library's functions and the methods of plain data get short cuts, which spare `resolve`.
"""

from __future__ import annotations

import ast
import collections
import functools
import itertools
from types import FunctionType, MethodType
from typing import TYPE_CHECKING

import numpy as np

from recursive.core.base.loaded import is_callable_as_it_is
from recursive.core.datamodel.hooks import ORDER
from recursive.core.datamodel.roles import Roles, roles_of
from recursive.core.datamodel.substitutes import substitute_for
from recursive.core.ir import Value
from recursive.core.objects.libraries import holds_user_code, is_library
from recursive.core.objects.mro import class_member
from recursive.core.ops import python
from recursive.core.unparse import syntax
from recursive.core.unparse.writer import Argument, call_with

if TYPE_CHECKING:
    from recursive.core.base.emitter import Emitter

_FUNCTIONS = frozenset([FunctionType])
_MAX_REPEATED = 60
"""The size up to which a call's arguments are written once for each kind of callee."""


def call(emitter: Emitter, value: Value, callee: ast.expr, arguments: list[Argument]) -> ast.expr:
    """`callee` is the expression for `value`."""
    if value.node and value.node.op is python.CLOSURE:
        return call_with(callee, arguments)
    if any("_is_plain" in user.attrs for user in value.users):
        return call_with(callee, arguments)
    if value in emitter.expected:
        return _call_expected(emitter, emitter.expected[value], callee, arguments)
    stubs = _stubs_for(emitter, emitter.archive, value) if emitter.archive else frozenset()
    if isinstance(callee, ast.Attribute):
        return _call_method(emitter, callee, arguments, stubs)
    if stubs and value.node and value.node.op is python.GLOBAL:
        test, other = emitter.test_identity(callee, *stubs)
        stub = syntax.usually(test, emitter.reference(*stubs), emitter.resolved(other))
        return call_with(stub, arguments)
    return call_with(_resolved_method(emitter, callee, stubs), arguments)


def _stubs_for(emitter: Emitter, archive: int, callee: Value) -> frozenset[object]:
    """The loaded functions, methods or classes that it may be, if they need no `resolve`."""
    found: list[object] = []
    if (node := callee.node) and node.op is python.GLOBAL:
        found = [emitter.function.namespace.get(node.attrs["name"])]
    elif node and node.op is python.GETATTR:
        members = (
            class_member(it, node.attrs["name"]) for it in [*emitter.function.program.classes]
        )
        found = [member for member in members if type(member) is FunctionType]
    return frozenset(it for it in found if is_callable_as_it_is(it, archive))


def _resolved_method(emitter: Emitter, method: ast.expr, stubs: frozenset[object]) -> ast.expr:
    if not stubs:
        return emitter.resolved(method)
    first, again = emitter.hold(method)
    function = syntax.attribute(again, "__func__")
    tests: list[ast.expr] = [
        syntax.compare(emitter.helper(type, first), "is", emitter.reference(MethodType))
    ]
    if len(stubs) == 1:
        tests.append(syntax.compare(function, "is", emitter.reference(*stubs)))
    else:  # only a function is sure to have a hash
        tests.append(emitter.is_among(function, _FUNCTIONS))
        tests.append(syntax.compare(function, "in", emitter.reference(stubs)))
    return ast.IfExp(ast.BoolOp(ast.And(), tests), again, emitter.resolved(again))


def _call_expected(
    emitter: Emitter, expected: object, callee: ast.expr, arguments: list[Argument]
) -> ast.expr:
    """A call with a short cut for the library function that the name means now."""
    if not is_library(expected) or holds_user_code(expected) or _may_wrap(expected):
        return call_with(emitter.resolved(callee), arguments)
    test, unexpected = emitter.test_identity(callee, expected)
    other, roles = emitter.resolved(unexpected), roles_of(expected)
    if not roles or any(keyword in ("*", "**") for keyword, _ in arguments):
        ours = _ours(emitter, emitter.callees.resolve(expected), arguments)
        return call_with(syntax.usually(test, emitter.reference(ours), other), arguments)
    ours, adapted = _ours(emitter, expected, arguments), _in_roles(emitter, roles, arguments)
    if adapted != arguments and not is_large(arguments):
        quick = call_with(emitter.reference(ours), adapted)
        return ast.IfExp(test, quick, call_with(other, arguments))
    ours = ours if adapted == arguments else emitter.callees.adapting(ours, roles)
    return call_with(syntax.usually(test, emitter.reference(ours), other), arguments)


def _ours(emitter: Emitter, callee: object, arguments: list[Argument]) -> object:
    """A library function, or our own version if it may call the user's special methods."""
    keywords = [keyword for keyword, _ in arguments if keyword]
    count = len(arguments) - len(keywords)
    substitute = substitute_for(callee)
    if substitute and emitter.concerned(substitute.hook) and substitute.fits(count, keywords):
        return functools.partial(substitute.run, emitter.callees.objects)
    return callee


def _in_roles(emitter: Emitter, roles: Roles, arguments: list[Argument]) -> list[Argument]:
    count = sum(keyword is None for keyword, _ in arguments)
    adapted = []
    for position, (keyword, value) in enumerate(arguments):
        role = roles.of(keyword or position, count)
        adapted.append((keyword, emitter.adapt(role, value) if role else value))
    return adapted


def _call_method(
    emitter: Emitter, callee: ast.Attribute, arguments: list[Argument], stubs: frozenset[object]
) -> ast.expr:
    """`owner.name(...)`, with a short cut for plain data or else for the user's methods."""
    may_compare = callee.attr == "sort" and emitter.concerned(ORDER)
    counts_references = callee.attr == "resize"  # and would find the short cut's
    is_keyed = any(keyword in ("key", "**") for keyword, _ in arguments)
    plain = plain_types_with(callee.attr)
    if is_large(arguments) or may_compare or counts_references or is_keyed or (stubs and not plain):
        return call_with(_resolved_method(emitter, callee, stubs), arguments)
    if plain:
        first, owner = emitter.hold(callee.value)
        method: ast.expr = ast.copy_location(syntax.attribute(owner, callee.attr), callee)
        test, quick = emitter.is_among(first, plain), call_with(method, arguments)
        syntax.locate(owner, emitter.out.span)
    else:
        first, method = emitter.hold(callee)
        test = syntax.compare(emitter.helper(type, first), "is", emitter.reference(MethodType))
        function, owner = (syntax.attribute(method, n) for n in ("__func__", "__self__"))
        quick = call_with(
            emitter.helper(emitter.callees.resolve, function), [(None, owner), *arguments]
        )
    return ast.IfExp(test, quick, call_with(_resolved_method(emitter, method, stubs), arguments))


def is_large(arguments: list[Argument], limit: int = _MAX_REPEATED) -> bool:
    trees = (tree for _, value in arguments for tree in ast.walk(value))
    return any(itertools.islice(trees, limit, None))


def _may_wrap(callee: object) -> bool:
    """Whether resolving this library object could mean compiling something."""
    return type(callee) in (functools.partial, staticmethod, np.vectorize)


@functools.cache
def plain_types_with(method: str) -> frozenset[type]:
    """Common library types that have this method, which no instance of them can replace."""
    types = [np.ndarray, np.float64, np.float32, np.int64, np.ufunc, list, dict, set, str, tuple]
    types += [
        collections.deque,
        collections.defaultdict,
        np.random.Generator,
        np.random.RandomState,
    ]
    return frozenset(cls for cls in types if callable(getattr(cls, method, None)))
