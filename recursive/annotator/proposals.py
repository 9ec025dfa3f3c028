"""Choose the annotations to add to the file that defines a model.

A site gets one only if everything that may store into it is known, from the code or from a run, and
only where an annotation changes nothing else, as it would in a dataclass.
"""

from __future__ import annotations

import abc
import builtins
import inspect
import keyword
from collections.abc import Collection, Iterator, Mapping
from dataclasses import field
from types import FunctionType, ModuleType, NoneType
from typing import Any

from recursive.annotations.declared import ANYTHING
from recursive.annotations.lazy_dataclasses import dataclass
from recursive.binding.script_module import ScriptClass
from recursive.checker import hints
from recursive.checker.functions import FunctionHints
from recursive.checker.hints import Form, Hint
from recursive.checker.inference import Inference
from recursive.checker.profiling import RESULT, RunProfile, Site
from recursive.core.declarations import (
    constants_of,
    declared_overloads,
    overload_stubs,
    own_declarations,
)
from recursive.core.frontend import definition_of
from recursive.core.objects.instances import is_model_class, look_up, names_used_by
from recursive.core.objects.libraries import is_library
from recursive.core.objects.mro import definers
from recursive.slots import SLOTS_ATTRIBUTE, unwrap

_READERS = {"__annotations__", "get_annotations", "get_type_hints"}
_MAX_MEMBERS = 4


@dataclass
class Proposals:
    module: ModuleType
    words: Collection[str]
    """Those in its text."""
    needs: dict[str, str | None] = field(default_factory=dict)
    """The globals that annotations may name, with an import for each that the module lacks."""
    attributes: dict[tuple[str, int], dict[str, str]] = field(default_factory=dict)
    """By the qualified name of the class and a line in it, since a file may define a name twice."""
    signatures: dict[int, dict[str, str]] = field(default_factory=dict)
    """By the first line of the function."""
    unknown: list[str] = field(default_factory=list)
    """The attributes that are left as they are, for want of a type that is sure."""


def propose(
    root: Any, module: ModuleType, words: Collection[str], profile: RunProfile
) -> Proposals:
    """`module` defines the class of `root`, or the function. `words` are those in its text."""
    inference, proposals = Inference(root, profile), Proposals(module, words)
    inference.add_outside_code(
        value for value in map(unwrap, list(vars(module).values())) if _is_of(module, value)
    )
    classes = [
        it for it in inference.classes if not inference.present.isdisjoint(inference.family(it))
    ]
    for cls in classes:
        if cls.__module__ == module.__name__ and _takes_annotations(cls):
            _propose_attributes(inference, cls, proposals)
    wanted = {cls.__qualname__ for cls in classes if cls.__module__ == module.__name__}
    for function in inference.functions.values():
        fn = function.fn
        is_wanted = fn.__qualname__.rpartition(".")[0] in wanted or (
            type(root) is FunctionType and fn is inspect.unwrap(root)
        )
        if is_wanted and fn.__globals__ is vars(module) and _takes_signature(inference, function):
            wording = _Wording(proposals, _class_scope(inference, function.fn))
            found = ((name, wording.spell(hint)) for name, hint in _signature(inference, function))
            line = function.fn.__code__.co_firstlineno
            proposals.signatures[line] = {name: it for name, it in found if it}
    return proposals


def _is_of(module: ModuleType, value: Any) -> bool:
    if issubclass(type(value), (type, FunctionType)):
        return bool(value.__module__ == module.__name__)
    return is_model_class(type(value))


def _propose_attributes(inference: Inference, cls: type, proposals: Proposals) -> None:
    family, wording, found = inference.family(cls), _Wording(proposals, vars(cls)), {}
    inherited = {name for base in cls.__mro__[1:] for name in _assigned_by(inference, base)}
    for name in _assigned_by(inference, cls):
        if name in inherited or _is_declared(cls, family, name) or not _is_plain_name(name):
            continue
        hint = hints.join(*(inference.evidence(Site(member, name)) for member in family))
        if annotation := hint != hints.NONE and wording.spell(hint):
            prefix = f"_{cls.__name__.lstrip('_')}"
            is_private = name.startswith(f"{prefix}__")
            found[name.removeprefix(prefix) if is_private else name] = annotation
        else:
            proposals.unknown.append(f"{cls.__name__}.{name}")
    for function in inference.functions.values():
        if function.owner is cls and function.fn.__qualname__.startswith(f"{cls.__qualname__}."):
            proposals.attributes[cls.__qualname__, function.fn.__code__.co_firstlineno] = found
            break


def _assigned_by(inference: Inference, cls: type) -> list[str]:
    """The attributes that the class's own methods give its instances, in the order of the text."""
    functions = (function for function in inference.functions.values() if function.owner is cls)
    stores = (store for function in functions for store in function.stores)
    return list(
        {store.site.name: None for store in stores if store.is_sure and store.site.owner is cls}
    )


def _is_declared(cls: type, family: list[type], name: str) -> bool:
    is_stated = any(name in own_declarations(base) for base in cls.__mro__)
    return is_stated or any(name in constants_of(member) for member in family)


def _is_plain_name(name: str) -> bool:
    is_special = name.startswith("__") or name == SLOTS_ATTRIBUTE
    return name.isidentifier() and not keyword.iskeyword(name) and not is_special


def _takes_annotations(cls: type) -> bool:
    """A metaclass, or a base that is told of its subclasses, may make fields of them."""
    is_told = not all(map(is_library, definers(cls, "__init_subclass__", after=cls)))
    is_read = "__dataclass_fields__" in vars(cls) or names_used_by(cls) & _READERS
    return type(cls) in (type, abc.ABCMeta, ScriptClass) and not (is_told or is_read)


def _takes_signature(inference: Inference, function: FunctionHints) -> bool:
    """Overloads are chosen by their annotations, and type comments cannot be mixed with them."""
    fn = function.fn
    if not function.graph or "<" in fn.__qualname__ or overload_stubs(fn):
        return False
    tables = (declared_overloads(cls).values() for cls in inference.classes)
    definition = definition_of(fn)
    is_listed = any(fn in overloads.functions for table in tables for overloads in table)
    return not (is_listed or definition.type_comment or definition.parameter_comments)


def _class_scope(inference: Inference, fn: FunctionType) -> Mapping[str, object]:
    holder = fn.__qualname__.rpartition(".")[0]
    return next((vars(cls) for cls in inference.classes if cls.__qualname__ == holder), {})


def _signature(inference: Inference, function: FunctionHints) -> Iterator[tuple[str, Hint]]:
    code, overriders = function.fn.__code__, _overriders(inference, function)
    parameters = list(function.signature.python.parameters.values())
    member = _class_scope(inference, function.fn).get(code.co_name)
    is_bound = "." in code.co_qualname and not isinstance(member, staticmethod)
    for parameter in parameters[is_bound:]:
        hint = inference.evidence(Site(code, parameter.name))
        if hint != hints.NONE and function.signature.declared[parameter.name] is ANYTHING:
            yield parameter.name, hint
    results = (inference.evidence(Site(it.fn.__code__, RESULT)) for it in (function, *overriders))
    yield RESULT, hints.join(*results)


def _overriders(inference: Inference, function: FunctionHints) -> list[FunctionHints]:
    """What a subclass returns in its place is its result too."""
    family = inference.family(function.owner) if function.owner else []
    return [
        other
        for other in inference.functions.values()
        if other.owner in family and other.fn.__name__ == function.fn.__name__
        if other.owner is not function.owner
    ]


class _Wording:
    """Words hints so that they mean the right classes at one place in the user's module.

    `hidden` are the names that a class body there gives other meanings.
    """

    def __init__(self, proposals: Proposals, hidden: Collection[str]) -> None:
        self._proposals, self._hidden = proposals, hidden
        self._namespace = vars(proposals.module)

    def spell(self, hint: Hint) -> str | None:
        """None if a member is unknown, or has no name here."""
        numbers = [cls for cls in hints.NUMBERS if Form(cls) in hint]
        forms = hint - {Form(cls) for cls in numbers[:-1]}  # the widest stands for the others
        if not hints.is_known(hint) or len(forms) > _MAX_MEMBERS:
            return None
        members = sorted(filter(None, map(self._form, forms)), key=lambda it: (it == "None", it))
        return " | ".join(members) if len(members) == len(forms) else None

    def _form(self, form: Form) -> str | None:
        name = "None" if form.cls is NoneType else self._name(form.cls)
        parts = [self.spell(part) if part != hints.NONE else None for part in form.parts]
        if not (name and parts and all(parts)):
            return name
        rest = ", ..." * (form.cls is tuple and not form.is_fixed)
        return f"{name}[{', '.join(filter(None, parts))}{rest}]"

    def _name(self, cls: type) -> str | None:
        is_builtin = vars(builtins).get(name := cls.__name__) is cls
        if is_builtin and name not in self._hidden and self._namespace.get(name, cls) is cls:
            return name
        for steps, statement in self._routes(cls):
            if self._proposals.needs.setdefault(steps[0], statement) == statement:
                return ".".join(steps)
        return None

    def _routes(self, cls: type) -> Iterator[tuple[list[str], str | None]]:
        """Each dotted name, best first, with the import that it needs."""
        visible = {name: it for name, it in self._namespace.items() if name not in self._hidden}
        if visible.get(cls.__name__) is cls:
            yield [cls.__name__], None
        paths = list(_paths(cls))
        for path in paths:
            for length in range(len(path) - 1, 0, -1):
                holder = look_up(path[0], ".".join(path[1:length]))
                for name in (name for name, it in visible.items() if it is holder):
                    yield [name, *path[length:]], None
        for path in paths if is_library(cls) else ():  # the user's own could make a cycle
            options = [(path, f"import {path[0]}")]
            if path[0] == "numpy":
                options.insert(0, (["np", *path[1:]], "import numpy as np"))
            elif path[0] != "builtins":
                options.insert(0, (path[-1:], f"from {'.'.join(path[:-1])} import {path[-1]}"))
            for steps, statement in options:
                if steps[0] not in self._proposals.words and steps[0] not in self._namespace:
                    yield steps, statement


def _paths(cls: type) -> Iterator[list[str]]:
    """The dotted names of a class, shortest first, and none through a library's private module."""
    packages = cls.__module__.split(".")
    for length in range(1, len(packages) + 1):
        path = [*packages[:length], *cls.__qualname__.split(".")]
        is_private = is_library(cls) and any(step.startswith("_") for step in path)
        if not is_private and look_up(path[0], ".".join(path[1:])) is cls:
            yield path
