"""Choose the annotations to add to the file that defines a model.

A site gets one only if everything that may store into it is known, from the code or from a run, and
only where an annotation changes nothing else, as it would in a dataclass.
"""

from __future__ import annotations

import abc
import inspect
import keyword
from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass, field
from types import FunctionType, ModuleType
from typing import Any

from recursive.annotations.declared import ANYTHING
from recursive.annotator.spelling import Annotation, Speller
from recursive.binding.script_module import ScriptClass
from recursive.checker import hints
from recursive.checker.functions import FunctionHints
from recursive.checker.hints import Hint
from recursive.checker.inference import Inference
from recursive.checker.profiling import RESULT, RunProfile, Site
from recursive.core.declarations.hints import constants_of, own_declarations
from recursive.core.declarations.overloads import declared_overloads, overload_stubs
from recursive.core.frontend import definition_of
from recursive.core.objects.instances import is_model_class, names_used_by
from recursive.core.objects.libraries import is_library
from recursive.core.objects.mro import definers
from recursive.slots import SLOTS_ATTRIBUTE, unwrap

_READERS = {"__annotations__", "get_annotations", "get_type_hints"}


@dataclass
class Proposals:
    attributes: dict[tuple[str, int], dict[str, Annotation]] = field(default_factory=dict)
    """By the qualified name of the class and a line in it, since a file may define a name twice."""
    signatures: dict[int, dict[str, Annotation]] = field(default_factory=dict)
    """By the first line of the function."""
    unknown: list[str] = field(default_factory=list)
    """The attributes that are left as they are, for want of a type that is sure."""


def propose(
    root: Any, module: ModuleType, words: Collection[str], profile: RunProfile
) -> Proposals:
    """`module` defines the class of `root`, or the function. `words` are those in its text."""
    inference, proposals = Inference(root, profile), Proposals()
    inference.add_outside_code(
        value for value in map(unwrap, list(vars(module).values())) if _is_of(module, value)
    )
    classes = [
        it for it in inference.classes if not inference.present.isdisjoint(inference.family(it))
    ]
    for cls in classes:
        if cls.__module__ == module.__name__ and _takes_annotations(cls):
            _propose_attributes(inference, cls, Speller(module, vars(cls), words), proposals)
    wanted = {cls.__qualname__ for cls in classes if cls.__module__ == module.__name__}
    for function in inference.functions.values():
        fn = function.fn
        is_wanted = fn.__qualname__.rpartition(".")[0] in wanted or (
            type(root) is FunctionType and fn is inspect.unwrap(root)
        )
        if is_wanted and fn.__globals__ is vars(module) and _takes_signature(inference, function):
            speller = Speller(module, _class_scope(inference, function.fn), words)
            found = ((name, speller.spell(hint)) for name, hint in _signature(inference, function))
            line = function.fn.__code__.co_firstlineno
            proposals.signatures[line] = {name: it for name, it in found if it}
    return proposals


def _is_of(module: ModuleType, value: Any) -> bool:
    if issubclass(type(value), (type, FunctionType)):
        return bool(value.__module__ == module.__name__)
    return is_model_class(type(value))


def _propose_attributes(
    inference: Inference, cls: type, speller: Speller, proposals: Proposals
) -> None:
    family, found = inference.family(cls), {}
    inherited = {name for base in cls.__mro__[1:] for name in _assigned_by(inference, base)}
    for name in _assigned_by(inference, cls):
        if name in inherited or _is_declared(cls, family, name) or not _is_plain_name(name):
            continue
        hint = hints.join(*(inference.evidence(Site(member, name)) for member in family))
        if annotation := hint != hints.NONE and speller.spell(hint):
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
    signature = inference.signature(code)
    parameters = list(signature.python.parameters.values())
    member = _class_scope(inference, function.fn).get(code.co_name)
    is_bound = "." in code.co_qualname and not isinstance(member, staticmethod)
    for parameter in parameters[is_bound:]:
        hint = inference.evidence(Site(code, parameter.name))
        if hint != hints.NONE and signature.declared[parameter.name] is ANYTHING:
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
