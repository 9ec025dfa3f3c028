"""What classes and functions declare: constants, and the types of attributes and parameters."""

from __future__ import annotations

import inspect
import linecache
import re
from collections import ChainMap
from types import FunctionType
from typing import TYPE_CHECKING

from recursive.annotations.declared import ANYTHING, Declared
from recursive.annotations.hints import Scope, declare, is_final
from recursive.annotations.signatures import Signature, read_signature
from recursive.core.objects.introspection import captured_by, weakly_cached
from recursive.core.objects.stored import stored_in
from recursive.core.support.errors import CompileError

if TYPE_CHECKING:
    from recursive.core.frontend import Definition

_TYPE_COMMENT = re.compile(r"#\s*type:(?!\s*ignore)")
_ATTRIBUTE_HINT = re.compile(rf"(^|[;:])\s*\w+\.\w+\s*:|{_TYPE_COMMENT.pattern}", re.MULTILINE)


@weakly_cached
def constants_of(cls: type) -> frozenset[str]:
    """The attributes that `Final` or `__constants__` names, anywhere in the MRO."""
    names: set[str] = set()
    for base in cls.__mro__:
        listed = vars(base).get("__constants__", ())
        if not lists_names(listed):
            raise CompileError(None, f"{base.__name__}.__constants__ must be a list of names")
        names.update(listed)
        names.update(name for name, hint, scope in _own_hints(base) if is_final(hint, scope))
    return frozenset(names)


@weakly_cached
def declared_attributes(cls: type) -> dict[str, Declared]:
    """The types that annotations give to attributes, in class bodies and in `__init__`."""
    own = (pair for base in reversed(cls.__mro__) for pair in own_declarations(base).items())
    return {name: stated for name, stated in dict(own).items() if stated is not ANYTHING}


@weakly_cached
def own_declarations(cls: type) -> dict[str, Declared]:
    return {name: declare(hint, scope) for name, hint, scope in _own_hints(cls)}


def _own_hints(cls: type) -> list[tuple[str, object, Scope]]:
    """Not cached, since a scope would keep the class alive."""
    hints: list[tuple[str, object, Scope]] = []
    if written := _hints_in_init(cls):
        scope = _scope_of(inspect.unwrap(vars(cls)["__init__"]), cls)
        hints += [(name, text, scope) for name, text in written.items()]
    scope = Scope.of_class(cls)
    return hints + [(name, hint, scope) for name, hint in inspect.get_annotations(cls).items()]


@weakly_cached
def _hints_in_init(cls: type) -> dict[str, str]:
    init = inspect.unwrap(vars(cls).get("__init__", object))
    definition = isinstance(init, FunctionType) and _parsed_if(_ATTRIBUTE_HINT, init)
    return definition.attribute_annotations if definition else {}


def _scope_of(fn: FunctionType, owner: type | None) -> Scope:
    bases = reversed(owner.__mro__) if owner else ()
    around = {cls.__name__: cls for cls in bases if cls.__name__ in fn.__qualname__.split(".")}
    return Scope(ChainMap(captured_by(fn), around, fn.__globals__))


def lists_names(value: object) -> bool:
    if not isinstance(value, (list, tuple, set, frozenset)):
        return False
    return all(isinstance(name, str) for name in value)


def signature_of(fn: FunctionType, owner: type | None = None) -> Signature:
    """What `fn` declares. `owner` is the class that it was found on, which hints may name."""
    scope = _scope_of(fn, owner)
    if definition := _parsed_if(_TYPE_COMMENT, fn):
        return read_signature(fn, scope, definition.type_comment, definition.parameter_comments)
    return read_signature(fn, scope)


def signature_for_callers(fn: FunctionType, owner: type | None = None) -> Signature:
    """As `signature_of`, but it looks behind the wrappers that only pass their arguments on."""
    seen = set()
    while hasattr(fn, "__wrapped__") and fn not in seen:
        from recursive.core.frontend.functions import forwards_to_wrapped

        if not forwards_to_wrapped(fn):
            break
        seen.add(fn)
        fn = fn.__wrapped__
    return signature_of(fn, owner)


def _parsed_if(pattern: re.Pattern[str], fn: FunctionType) -> Definition | None:
    """The definition of `fn`, unless its text shows that parsing, which is slow, is no use."""
    if stored_in(fn.__globals__):
        return None
    try:
        if not pattern.search(_text_of(fn)):
            return None
    except Exception:  # no source, or a tokenizer's error in a file that has since changed
        return None
    from recursive.core.frontend import definition_of

    try:
        return definition_of(fn)
    except CompileError:
        return None


def _text_of(fn: FunctionType) -> str:
    """As `inspect.getsource`, which first goes through every module that is loaded."""
    code = fn.__code__
    linecache.checkcache(code.co_filename)
    lines = linecache.getlines(code.co_filename, fn.__globals__)
    return "".join(inspect.getblock(lines[code.co_firstlineno - 1 :]))
