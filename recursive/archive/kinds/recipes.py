"""Recipes: how a class says that it is pickled, and the stored code that `load` runs for it."""

from __future__ import annotations

import copyreg
import functools
from collections import OrderedDict, defaultdict, deque
from dataclasses import field
from types import FunctionType, SimpleNamespace
from typing import Any

import numpy as np

from recursive.annotations.lazy_dataclasses import dataclass
from recursive.archive.kinds.modules import named_by
from recursive.archive.survey import Json, Survey, Unsavable
from recursive.archive.table import Fields, Making, Stage, remakes
from recursive.core.objects.instances import (
    attributes,
    containers_in,
    instance_dict,
    items_in,
    nested_items,
    store,
)
from recursive.core.objects.introspection import functions_in
from recursive.core.objects.libraries import holds_user_code, is_any_library, is_library
from recursive.core.objects.mro import class_member, class_members, nearest_base
from recursive.core.objects.parts import DATA
from recursive.core.sandbox.copying import set_state
from recursive.core.sandbox.proxies import Namespace
from recursive.core.support.errors import ArchiveError
from recursive.slots import SLOTS_ATTRIBUTE

PROTOCOL = 4
_NEW, _NEW_WITH_KEYWORDS = (vars(copyreg)[name] for name in ("__newobj__", "__newobj_ex__"))
FILLED = (list, deque, set, dict, OrderedDict, defaultdict)
REBUILT = (object, SimpleNamespace, *FILLED)
"""The layouts that can be made bare, and given all that they hold later. So can an exception."""

_KINDS = ("instance", "list", "deque", "set", "dict", "exception")


@dataclass(eq=False)
class PickleRecipe:
    """The steps that make `subject` again from a bare instance of its class, in their order."""

    subject: Any
    maker: Any = None
    """Gives an instance whose contents the bare one takes over."""
    initialises: bool = False
    """Whether `__init__` is called on the bare instance. It or `maker` gets the `arguments`."""
    arguments: tuple[Any, ...] = ()
    items: list[Any] = field(default_factory=list)
    pairs: list[tuple[Any, Any]] = field(default_factory=list)
    setstate: Any = None
    state: Any = None
    has_contents: bool = False
    """Whether these steps also give a container its items."""

    @property
    def runs_code(self) -> bool:
        has_maker = self.maker is not None or self.initialises
        return has_maker or bool(self.items or self.pairs or self.setstate)

    @property
    def attributes(self) -> dict[str, Any]:
        """What `pickle` makes of the state if there is no `__setstate__`."""
        is_pair = type(self.state) is tuple and len(self.state) == 2
        parts = [it for it in (self.state if is_pair else [self.state]) if it is not None]
        if not all(isinstance(part, dict) for part in parts):
            raise Unsavable("an object whose state is no dict, and that has no `__setstate__`")
        return {name: part[name] for part in parts for name in part}

    @functools.cached_property
    def withheld(self) -> set[str]:
        """The attributes of the subject whose values are nowhere in the recipe."""
        containers = containers_in([self.arguments, self.items, self.pairs, self.state])
        held = {id(item) for container in containers for item in items_in(container)}
        return {name for name, it in attributes(self.subject).items() if id(it) not in held}


def recipe_of(survey: Survey, value: Any, layout: type) -> PickleRecipe | None:
    """None if the class leaves the matter to Python. Raises `Unsavable`."""
    recipe: PickleRecipe | None = survey.recipes.get(id(value))
    if recipe:
        return recipe
    cls: Any = type(value)
    if is_any_library(cls):
        return None
    reduce = copyreg.dispatch_table.get(cls)
    is_reduced = bool(reduce or _own(cls, "__reduce_ex__") or _own(cls, "__reduce__"))
    if not (is_reduced or _own(cls, "__getstate__") or _own(cls, "__setstate__")):
        return None
    try:
        if is_reduced or layout is object:
            parts = reduce(value) if reduce else cls.__reduce_ex__(value, PROTOCOL)
            recipe = None if isinstance(parts, str) else _from_parts(value, *parts[:5])
        recipe = recipe or PickleRecipe(value, state=cls.__getstate__(value))
    except Unsavable:
        raise
    except Exception as error:
        reason = f"{type(error).__name__}: {error}".partition("\n")[0]
        raise Unsavable(f"a `{cls.__name__}`, which refused to be pickled ({reason})") from None
    if type(recipe.state) is Namespace:
        recipe.state = recipe.state.copy()
    if recipe.state is not None:
        recipe.setstate = _own(cls, "__setstate__")
    survey.recipes[id(value)] = recipe
    return recipe


def _own(cls: type, name: str) -> FunctionType | None:
    member = class_member(cls, name)
    is_own = type(member) is FunctionType and (not is_library(member) or holds_user_code(member))
    return member if is_own else None


def _from_parts(
    value: Any, make: Any, arguments: Any, state: Any = None, items: Any = None, pairs: Any = None
) -> PickleRecipe | None:
    """None for an object that `make` would look up, since the archive holds that very object."""
    cls, recipe = type(value), PickleRecipe(value, state=state)
    if make is vars(copyreg)["_reconstructor"]:
        return recipe
    recipe.items, recipe.pairs, recipe.has_contents = list(items or ()), list(pairs or ()), True
    new: Any = next(iter(functions_in(class_member(cls, "__new__"))), None)
    has_new = type(new) is FunctionType and not is_library(new)
    if make in (_NEW, _NEW_WITH_KEYWORDS):
        given, keywords = arguments[1:] if make is _NEW_WITH_KEYWORDS else (arguments[1:], {})
        if has_new and (given or keywords or new.__code__.co_argcount == 1):
            recipe.maker = functools.partial(new, **keywords) if keywords else new
            recipe.arguments = cls, *given
    elif isinstance(make, type) and make is not cls:
        raise Unsavable(f"a `{cls.__name__}`, which is pickled as a `{make.__name__}`")
    elif make is cls and not (has_new or _own(type(cls), "__call__")):
        recipe.initialises, recipe.arguments = True, tuple(arguments)
    else:
        recipe.maker, recipe.arguments = make, tuple(arguments)
    return None if recipe.maker is not None and _is_interned(value, make, new) else recipe


def _is_interned(value: object, *makers: object) -> bool:
    """Whether the object lies in a table of its class's, or in a global of what makes it."""
    functions = [fn for it in makers for fn in functions_in(it) if type(fn) is FunctionType]
    tables = [*class_members(type(value)).values(), *vars(type(type(value))).values()]
    tables += [it for fn in functions if not is_library(fn) for it in named_by(fn)]
    return any(item is value for item in nested_items(tables))


def _our_attributes(subject: object) -> dict[str, Any]:
    """What a module needs of us, whatever its class keeps."""
    held = instance_dict(subject)
    names = [SLOTS_ATTRIBUTE, *["training"] * (type(held.get("training")) is bool)]
    return {name: held[name] for name in names if name in held}


def kept_by(survey: Survey, recipe: PickleRecipe, is_rebuilt: bool) -> dict[str, Any]:
    """The subject's attributes before any stored code runs. Call it while describing that."""
    value, ours = recipe.subject, _our_attributes(recipe.subject)
    survey.withholds_state |= bool(recipe.withheld - ours.keys())
    is_array = issubclass(type(value), np.ndarray)  # whose `__setstate__` would free its memory
    if not is_rebuilt and (recipe.has_contents or (is_array and recipe.setstate)):
        return {
            name: Unsavable("kept out by its class") if name in recipe.withheld else it
            for name, it in attributes(value).items()
        }
    if not recipe.runs_code:
        return recipe.attributes | ours
    code, init = [recipe.maker, recipe.setstate], class_member(type(value), "__init__")
    if recipe.initialises and holds_user_code(init):
        code.append(init)
    survey.restorers += [survey.essential(it) for it in code if it is not None]
    survey.item(recipe)
    return ours


def describe(survey: Survey, recipe: PickleRecipe) -> Json:
    subject = survey.current.holder
    assert subject
    state: Json = {}
    if recipe.maker is not None:
        state["maker"] = survey.value(recipe.maker)
    if recipe.initialises:
        state["initialises"] = True
    lists = {
        "arguments": recipe.arguments,
        "items": recipe.items,
        "keys": [key for key, _ in recipe.pairs],
        "values": [value for _, value in recipe.pairs],
    }
    state |= {key: survey.values(values) for key, values in lists.items() if values}
    if recipe.setstate:
        state["setstate"] = survey.value(recipe.setstate)
        state["argument"] = _describe_argument(survey, recipe.state)
    elif held := recipe.attributes:
        state["attributes"] = survey.members(held)
    return {"kind": "recipe", "object": subject, "state": state}


def _describe_argument(survey: Survey, argument: Any) -> Any:
    """The usual dict of attributes is needed only as far as code names them."""
    is_named = type(argument) is dict and all(type(key) is str for key in argument)
    if is_named:
        survey.members(argument)
    with survey.aside(is_named):
        return survey.value(argument)


@remakes("recipe")
def _recipe(fields: Fields) -> Making:
    table, state, subject = fields.table, fields.state, fields.value("object")
    yield object()
    if table.is_placeholder(subject):
        return
    if table.kinds.get(id(type(subject))) != "class" or not table.claim((id(subject), "recipe")):
        raise ValueError("its object is a library's, or has another recipe")
    yield Stage.RESTORING
    ours = _our_attributes(subject)
    try:
        table.sandbox.settings.run(_follow, state, subject)
    except ArchiveError:
        raise
    except Exception as error:
        raise ArchiveError(
            f"a `{type(subject).__name__}` failed to restore itself: "
            f"{type(error).__name__}: {error}"
        ) from error
    store(subject, {name: it for name, it in ours.items() if name not in instance_dict(subject)})


def _follow(steps: Fields, subject: Any) -> None:
    sandbox, arguments = steps.table.sandbox, steps.values("arguments")
    if "maker" in steps:
        if steps.table.kinds[id(subject)] not in _KINDS:
            raise TypeError("it cannot take over another's contents")
        _take_over(subject, steps.value("maker")(*arguments))
    if steps.flag("initialises"):
        sandbox.read(subject, "__init__")(*arguments)
    for item in steps.values("items"):
        sandbox.read(subject, "append")(item)
    for key, value in zip(steps.values("keys"), steps.values("values"), strict=True):
        subject[key] = value
    if "setstate" in steps:
        set_state(sandbox, steps.value("setstate"), subject, steps.value("argument"))
    for name, value in steps.members("attributes").items():
        sandbox.check_attribute(subject, name)
        store(subject, {name: value})


def _take_over(subject: Any, made: Any) -> None:
    """Others refer to `subject` already. The two share a `__dict__`, since `made` may live on."""
    if type(made) is not type(subject):
        raise TypeError(f"its `__reduce__` gave a `{type(made).__name__}`")
    if made is subject:
        raise TypeError("its `__reduce__` gave the object that it was to make")
    if type(subject).__dictoffset__ and not issubclass(type(subject), SimpleNamespace):
        object.__setattr__(subject, "__dict__", instance_dict(made))
    store(subject, attributes(made))
    if base := nearest_base(type(subject), FILLED):
        DATA[base].fill(subject, list(DATA[base].parts(made)))
