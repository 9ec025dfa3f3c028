"""Recipes: the stored code that `load` runs for a class that restores its own instances."""

from __future__ import annotations

from collections import OrderedDict, defaultdict, deque
from types import SimpleNamespace
from typing import Any

from recursive.archive.recipes import Recipe
from recursive.archive.survey import Json, Survey
from recursive.archive.table import Fields, Making, Stage, remakes
from recursive.core.objects.instances import attributes, instance_dict, store
from recursive.core.objects.libraries import holds_user_code
from recursive.core.objects.mro import class_member, nearest_base
from recursive.core.objects.parts import DATA
from recursive.core.sandbox.copying import set_state
from recursive.core.support.errors import ArchiveError
from recursive.slots import SLOTS_ATTRIBUTE

FILLED = (list, deque, set, dict, OrderedDict, defaultdict)
REBUILT = (object, SimpleNamespace, *FILLED)
"""The layouts that can be made bare, and given all that they hold later. So can an exception."""

_KINDS = ("instance", "list", "deque", "set", "dict", "exception")


def our_attributes(subject: object) -> dict[str, Any]:
    """What a module needs of us, whatever its class keeps."""
    held = instance_dict(subject)
    names = [SLOTS_ATTRIBUTE, *["training"] * (type(held.get("training")) is bool)]
    return {name: held[name] for name in names if name in held}


def add_recipe(survey: Survey, recipe: Recipe) -> None:
    """Call while describing its subject, which cannot be saved without the code that it names."""
    code = [recipe.maker, recipe.setstate]
    init = class_member(type(recipe.subject), "__init__")
    if recipe.initialises and holds_user_code(init):
        code.append(init)
    survey.restorers += [survey.essential(it) for it in code if it is not None]
    survey.item(recipe)


def describe(survey: Survey, recipe: Recipe) -> Json:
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
    if table.is_stand_in(subject):
        return
    if table.kinds.get(id(type(subject))) != "class" or not table.claim((id(subject), "recipe")):
        raise ValueError("its object is a library's, or has another recipe")
    yield Stage.RESTORING
    ours = our_attributes(subject)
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
