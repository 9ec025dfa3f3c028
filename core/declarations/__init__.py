"""What classes and functions declare: constants, types and overloads."""

from __future__ import annotations

import inspect
import linecache
import re
from collections import ChainMap
from collections.abc import Iterator, Mapping, Sequence
from types import CodeType, FunctionType
from typing import Any, get_overloads

import numpy as np

from recursive.annotations.declared import ANYTHING, Declared, arrays_in, describe
from recursive.annotations.hints import HintScope, declare, is_final
from recursive.annotations.installed import is_installed_class
from recursive.annotations.lazy_dataclasses import dataclass
from recursive.annotations.shapes import Shape
from recursive.annotations.signatures import Signature, bind, is_enforced, read_signature
from recursive.core.declarations import parsed
from recursive.core.objects.checkers import behind_checkers
from recursive.core.objects.introspection import captured_by, functions_in, weakly_cached
from recursive.core.objects.mro import class_member, own_members
from recursive.core.objects.prompts import typed_texts
from recursive.core.objects.sources import Definition
from recursive.core.objects.stored import OVERLOADS, ClassCache, stored_in
from recursive.core.support.errors import ArgumentError, CompileError

_TYPE_COMMENT = re.compile(r"#\s*type:(?!\s*ignore)")
_ATTRIBUTE_HINT = re.compile(rf"(^|[;:])\s*\w+\.\w+\s*:|{_TYPE_COMMENT.pattern}", re.MULTILINE)


@weakly_cached
def constants_of(cls: type) -> frozenset[str]:
    """The attributes that `Final` or `__constants__` names, anywhere in the MRO."""
    names: set[str] = set()
    for base in cls.__mro__:
        listed = vars(base).get("__constants__", ())
        if not _lists_names(listed):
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


def _own_hints(cls: type) -> list[tuple[str, object, HintScope]]:
    """Not cached, since a scope would keep the class alive."""
    is_foreign = ClassCache.about(cls) is None and is_installed_class(cls)
    if is_foreign or vars(cls).get("__no_type_check__"):
        return []
    hints: list[tuple[str, object, HintScope]] = []
    if written := _hints_in_init(cls):
        scope = scope_of(inspect.unwrap(vars(cls)["__init__"]), cls)
        hints += [(name, text, scope) for name, text in written.items()]
    scope = HintScope.of_class(cls)
    return hints + [(name, hint, scope) for name, hint in inspect.get_annotations(cls).items()]


@weakly_cached
def _hints_in_init(cls: type) -> dict[str, str]:
    init = inspect.unwrap(vars(cls).get("__init__", object))
    definition = isinstance(init, FunctionType) and _parsed_if(_ATTRIBUTE_HINT, init)
    return definition.attribute_annotations if definition else {}


def scope_of(fn: FunctionType, owner: type | None) -> HintScope:
    bases = reversed(owner.__mro__) if owner else ()
    around = {cls.__name__: cls for cls in bases if cls.__name__ in fn.__qualname__.split(".")}
    return HintScope(ChainMap(captured_by(fn), around, fn.__globals__))


def _lists_names(value: object) -> bool:
    if not isinstance(value, (list, tuple, set, frozenset)):
        return False
    return all(isinstance(name, str) for name in value)


def signature_of(fn: FunctionType, owner: type | None = None) -> Signature:
    """What `fn` declares. `owner` is the class that it was found on, which hints may name."""
    scope = scope_of(fn, owner)
    if definition := _parsed_if(_TYPE_COMMENT, fn):
        return read_signature(fn, scope, definition.type_comment, definition.parameter_comments)
    return read_signature(fn, scope)


def signature_for_callers(fn: FunctionType, owner: type | None = None) -> Signature:
    """As `signature_of`, but it looks behind the wrappers that only pass their arguments on."""
    seen = set()
    while hasattr(fn, "__wrapped__") and fn not in seen:
        if not (behind_checkers(fn) is not fn or parsed.forwards_to_wrapped(fn)):
            break
        seen.add(fn)
        fn = fn.__wrapped__
    return signature_of(fn, owner)


def _parsed_if(pattern: re.Pattern[str], fn: FunctionType) -> Definition | None:
    """The definition of `fn`, unless its text shows that parsing, which is slow, is no use."""
    if stored_in(fn.__globals__):
        return None
    try:
        if not _is_in_text(pattern, fn):
            return None
    except Exception:  # no source, or a tokenizer's error in a file that has since changed
        return None
    return parsed.definition_of(fn)


def _is_in_text(pattern: re.Pattern[str], fn: FunctionType) -> bool:
    """`inspect.getsource` would go through every module that is loaded, and always tokenise."""
    code = fn.__code__
    linecache.checkcache(code.co_filename)
    lines = linecache.getlines(code.co_filename, fn.__globals__)
    if not lines:
        return bool(pattern.search("".join(typed_texts(code))))
    lines = lines[code.co_firstlineno - 1 : _start_of_next_definition(code, lines)]
    return bool(pattern.search("".join(lines)) and pattern.search("".join(inspect.getblock(lines))))


def _start_of_next_definition(code: CodeType, lines: list[str]) -> int:
    """The index of a line that is past the end of this function."""
    first = code.co_firstlineno
    last = max(end or 0 for _, end, _, _ in code.co_positions())
    indent = lines[first - 1].removesuffix(lines[first - 1].lstrip())
    headers = "def ", "class ", f"{indent}def "
    later = range(last, len(lines)) if last > first else ()  # or its own `def` may be among them
    return next((i for i in later if lines[i].startswith(headers)), len(lines))


@dataclass(frozen=True, eq=False)
class Overloads:
    """The signatures that `typing.overload` or `__overloads__` gives a name, and what to run."""

    name: str
    candidates: tuple[tuple[Signature, FunctionType], ...]
    implementation: FunctionType | None

    @property
    def functions(self) -> list[FunctionType]:
        return list(dict.fromkeys(fn for _, fn in self.candidates))

    @property
    def asks_for_sizes(self) -> bool:
        """Whether the choice may depend on more of an array's shape than its rank."""
        return any(not axis.is_free for shape in self._shapes() for axis in shape.axes)

    def select(self, args: Sequence[Any], kwargs: Mapping[str, Any], strict: bool) -> FunctionType:
        """The function for the first signature that fits. For a method, `args` start with self."""
        for signature, fn in self.candidates:
            if signature.fits(args, kwargs):
                return fn
        if not strict:
            if self.implementation:
                return self.implementation
            for signature, fn in self.candidates:
                if bind(signature.python, args, kwargs):
                    return fn
        found = [*map(self._describe, args)]
        found += [f"{name}={self._describe(value)}" for name, value in kwargs.items()]
        lines = [f"no overload of {self.name} takes ({', '.join(found)}); the candidates are"]
        lines += [f"  {signature}" for signature, _ in self.candidates]
        if strict:
            lines.append("hint: if the annotations are untrue, script with check_types=False")
        raise ArgumentError("\n".join(lines))

    def _describe(self, value: object) -> str:
        if isinstance(value, np.ndarray) and any(self._shapes()):
            return f"{describe(value)} with shape {value.shape}"
        return describe(value)

    def _shapes(self) -> Iterator[Shape]:
        declared = (it for signature, _ in self.candidates for it in signature.declared.values())
        return (array.shape for it in declared for array in arrays_in(it) if array.shape)


def overloads_of(fn: object) -> Overloads | None:
    """The `typing.overload` signatures that `fn` implements."""
    if not isinstance(fn, FunctionType) or not (stubs := overload_stubs(fn)):
        return None
    return Overloads(fn.__qualname__, tuple((signature_of(stub), fn) for stub in stubs), fn)


def overload_stubs(fn: FunctionType) -> list[FunctionType]:
    if stored_in(fn.__globals__):
        return list(vars(fn).get(OVERLOADS, ()))
    if not is_enforced(fn):
        return []
    code = getattr(inspect.unwrap(fn), "__code__", fn.__code__)
    # The registry goes by name, so it also remembers earlier definitions, as from other cells.
    return [
        stub
        for member in get_overloads(fn)
        for stub in functions_in(member)
        if isinstance(stub, FunctionType)
        and stub.__code__.co_filename == code.co_filename
        and stub.__code__.co_firstlineno < code.co_firstlineno
    ]


def declared_overloads(cls: type) -> dict[str, Overloads]:
    """What `__overloads__` declares, with the methods that the class has now."""
    if not (table := overloaded_names(cls)):
        return {}
    known = _known_overloads(cls)
    for name, methods in table.items():
        members = [getattr(cls, method, None) for method in (name, *methods)]
        if name not in known or known[name][0] != members:
            known[name] = members, _overloads_named(cls, name, methods)
    return {name: overloads for name, (_, overloads) in known.items()}


@weakly_cached
def _known_overloads(cls: type) -> dict[str, tuple[list[object], Overloads]]:
    return {}


@weakly_cached
def overloaded_names(cls: type) -> dict[str, Sequence[str]]:
    """Over the MRO. A subclass's own `def` replaces an entry."""
    table: dict[str, Sequence[str]] = {}
    for base in reversed(cls.__mro__):
        defined = own_members(base) if table else ()
        table = {name: names for name, names in table.items() if name not in defined}
        listed = vars(base).get("__overloads__", {})
        if not isinstance(listed, Mapping) or not all(map(_lists_names, listed.values())):
            message = f"{base.__name__}.__overloads__ must map each name to a list of method names"
            raise CompileError(None, message)
        table.update(listed)
    return table


def _overloads_named(cls: type, name: str, methods: Sequence[str]) -> Overloads:
    candidates = []
    for method in methods:
        fn = class_member(cls, method)
        if not isinstance(fn, FunctionType):
            where = f"{cls.__name__}.__overloads__[{name!r}]"
            raise CompileError(None, f"{where} names `{method}`, which is not a method")
        candidates.append((signature_for_callers(fn, cls), fn))
    own = class_member(cls, name)
    implementation = own if isinstance(own, FunctionType) else None
    return Overloads(f"{cls.__name__}.{name}", tuple(candidates), implementation)
