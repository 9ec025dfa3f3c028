"""Ask an object how it is to be saved, as `pickle` would, if its class has a say in that."""

from __future__ import annotations

import copyreg
import functools
from dataclasses import dataclass, field
from types import FunctionType
from typing import Any

from recursive.archive.packages import named_by
from recursive.archive.survey import Survey, Unsavable
from recursive.core.objects.instances import CONTAINERS, attributes, items_in, nested_items
from recursive.core.objects.introspection import functions_in
from recursive.core.objects.libraries import holds_user_code, is_library
from recursive.core.objects.mro import class_member, class_members
from recursive.core.sandbox.namespaces import Namespace

_PROTOCOL = 4
_NEW, _NEW_WITH_KEYWORDS = (vars(copyreg)[name] for name in ("__newobj__", "__newobj_ex__"))


@dataclass(eq=False)
class Recipe:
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
        parts = [self.arguments, self.items, self.pairs, self.state]
        containers = [
            parts,
            *(it for it in nested_items(parts) if issubclass(type(it), CONTAINERS)),
        ]
        held = {id(item) for container in containers for item in items_in(container)}
        return {name for name, it in attributes(self.subject).items() if id(it) not in held}


def recipe_of(survey: Survey, value: Any, layout: type) -> Recipe | None:
    """None if the class leaves the matter to Python. Raises `Unsavable`."""
    if recipe := survey.recipes.get(id(value)) or _ask(value, layout):
        survey.recipes[id(value)] = recipe
    return recipe


def _ask(value: Any, layout: type) -> Recipe | None:
    cls: Any = type(value)
    if is_library(cls):
        return None
    reduce = copyreg.dispatch_table.get(cls)
    is_reduced = bool(reduce or _own(cls, "__reduce_ex__") or _own(cls, "__reduce__"))
    if not (is_reduced or _own(cls, "__getstate__") or _own(cls, "__setstate__")):
        return None
    try:
        recipe = None
        if is_reduced or layout is object:
            parts = reduce(value) if reduce else cls.__reduce_ex__(value, _PROTOCOL)
            recipe = None if isinstance(parts, str) else _from_parts(value, *parts[:5])
        recipe = recipe or Recipe(value, state=cls.__getstate__(value))
    except Unsavable:
        raise
    except Exception as error:
        reason = f"{type(error).__name__}: {error}".partition("\n")[0]
        raise Unsavable(f"a `{cls.__name__}`, which refused to be pickled ({reason})") from None
    if type(recipe.state) is Namespace:
        recipe.state = recipe.state.copy()
    if recipe.state is not None:
        recipe.setstate = _own(cls, "__setstate__")
    return recipe


def _own(cls: type, name: str) -> FunctionType | None:
    member = class_member(cls, name)
    is_own = type(member) is FunctionType and (not is_library(member) or holds_user_code(member))
    return member if is_own else None


def _from_parts(
    value: Any, make: Any, arguments: Any, state: Any = None, items: Any = None, pairs: Any = None
) -> Recipe | None:
    """None for an object that `make` would look up, since the archive holds that very object."""
    cls, recipe = type(value), Recipe(value, state=state)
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
