"""Instances of a large library's classes, which that library makes again as `pickle` would have it.

Their state is often in C, so unlike a recipe's object they cannot be made bare and filled later.
What their makers are given has to be complete beforehand, and each record lists that as `needs`.
"""

from __future__ import annotations

import copyreg
from collections.abc import Iterator
from typing import Any

from recursive.archive.kinds.modules import Packages
from recursive.archive.kinds.recipes import PROTOCOL, PickleRecipe
from recursive.archive.survey import Json, Saved, Survey, Unsavable
from recursive.archive.table import DATA_KINDS, Absent, Fields, Making, Stage, remakes
from recursive.core.objects.instances import nested_items, store
from recursive.core.objects.mro import ABSENT, class_member, definers
from recursive.core.sandbox import Forbidden, Sandbox
from recursive.core.sandbox.names import home_of
from recursive.core.sandbox.proxies import Inert
from recursive.core.support.errors import ArchiveError
from recursive.core.support.reachable import breadth_first, depth_first

_NEW, _NEW_WITH_KEYWORDS = (vars(copyreg)[name] for name in ("__newobj__", "__newobj_ex__"))


def describe(survey: Survey, value: Any) -> Json | None:
    cls = type(value)
    if issubclass(cls, BaseException) or not survey.helper(Packages).is_named(cls):
        return None
    if class_member(cls, "__del__") is not ABSENT:
        raise Unsavable(f"a `{cls.__name__}`, which has a finaliser")
    if id(value) not in survey.recipes:
        survey.recipes[id(value)] = _ask(value)
    if isinstance(answer := survey.recipes[id(value)], str):
        return {"kind": "library", "name": f"{cls.__module__}:{answer}"}
    recipe, keywords = answer
    record: Json = {"kind": "reduced", "class": survey.essential(cls, ".__class__")}
    if recipe.maker is not None:
        record["maker"] = survey.essential(recipe.maker)
    record |= {"arguments": survey.values(recipe.arguments), "keywords": survey.named(keywords)}
    state: Json = {
        "items": survey.values(recipe.items),
        "keys": survey.values(key for key, _ in recipe.pairs),
        "values": survey.values(item for _, item in recipe.pairs),
    }
    if recipe.state is not None and class_member(cls, "__setstate__") is not ABSENT:
        state["argument"] = survey.item(recipe.state)
    else:
        state["attributes"] = survey.named(recipe.attributes)
    record["state"] = {key: it for key, it in state.items() if it}
    survey.helper(_Dependencies).items.append(survey.current)
    return {key: it for key, it in record.items() if it}


def _ask(value: Any) -> str | tuple[PickleRecipe, dict[str, Any]]:
    """The name of a global, or else how to make the object, and the keywords for that."""
    cls: Any = type(value)
    try:
        reduce = copyreg.dispatch_table.get(cls)
        parts: Any = reduce(value) if reduce else cls.__reduce_ex__(value, PROTOCOL)
        if isinstance(parts, str):
            return parts
        make, arguments, *optional = parts
        state, items, pairs, setter = [*optional, None, None, None, None][:4]
        recipe = PickleRecipe(value, items=list(items or ()), pairs=list(pairs or ()), state=state)
    except Exception as error:
        reason = f"{type(error).__name__}: {error}".partition("\n")[0]
        raise Unsavable(f"a `{cls.__name__}`, which refused to be pickled ({reason})") from None
    if setter:
        raise Unsavable(f"a `{cls.__name__}`, which is restored by a function of its own")
    if make is _NEW_WITH_KEYWORDS:
        recipe.arguments = arguments[1]
        return recipe, arguments[2]
    recipe.maker, recipe.arguments = (None, arguments[1:]) if make is _NEW else (make, arguments)
    return recipe, {}


class _Dependencies:
    """Once all is described, finds what each object needs, and which of them cannot be had."""

    def __init__(self, survey: Survey) -> None:
        self.items: list[Saved] = []
        survey.last_chores.append(self._settle)

    def _settle(self) -> None:
        items, self.items = [it for it in self.items if not it.problem], []
        for item in items:
            given: list[Any] = [item.record.get("maker"), *item.record.get("arguments", ())]
            given += item.record.get("keywords", {}).values()
            needs = [*depth_first(filter(_is_data, given), _data_in, is_post_order=True)]
            if item in needs or any(map(_has_stored_class, needs)):
                name = type(item.original).__name__
                item.fail(Unsavable(f"a `{name}` that is made from itself or from your objects"))
            elif needs:
                item.record["needs"] = needs
        self._spread_problems(items)

    def _spread_problems(self, items: list[Saved]) -> None:
        """A library cannot be expected to restore an object round a placeholder."""
        holders: dict[Saved, list[Saved]] = {}
        for holder in breadth_first(items, _data_in):
            for _, part in () if _has_stored_class(holder) else holder.links:
                holders.setdefault(part, []).append(holder)
        for lost in [part for part in holders if part.problem]:
            assert lost.problem
            for holder in breadth_first([lost], lambda it: holders.pop(it, ())):
                if holder.record["kind"] == "reduced":
                    name = type(holder.original).__name__
                    holder.fail(Unsavable(f"a `{name}` that holds {lost.problem.reason}"))


def _is_data(part: object) -> bool:
    return isinstance(part, Saved) and part.record.get("kind") in DATA_KINDS


def _data_in(item: Saved) -> Iterator[Saved]:
    return (part for _, part in item.links if _is_data(part))


def _has_stored_class(item: Saved) -> bool:
    """Such a class gets its methods only once all objects have been made."""
    return "class" in item.record and item.record["class"].record["kind"] == "class"


@remakes("reduced")
def _reduced(fields: Fields) -> Making:
    table, state = fields.table, fields.state
    cls = table.present(fields.value("class"))
    if not isinstance(cls, type) or table.kinds.get(id(cls)) != "library":
        raise ValueError("`class` should be a library's class")
    for part in fields.values("needs"):
        table.present(part)
    maker = table.present(fields.value("maker"))
    arguments = [table.present(it) for it in fields.values("arguments")]
    try:
        table.sandbox.require(str(home_of(cls)), f"make a `{cls.__name__}`")
        if maker is None:
            maker, arguments = _special(table.sandbox, cls, "__new__"), [cls, *arguments]
        made = _run(fields, cls, lambda: maker(*arguments, **fields.members("keywords")))
    except Forbidden as refusal:
        name = f"{refusal.needs}:{cls.__name__}"
        raise Absent(Inert(name, refusal.needs, refusal.action)) from None
    if not issubclass(type(made), cls):
        raise ValueError(f"its maker gave a `{type(made).__name__}`")
    yield made
    parts = [state.values(key) for key in ("items", "keys", "values")]
    argument, attributes = state.value("argument"), state.members("attributes")
    yield Stage.RESTORING

    def restore() -> None:
        for part in nested_items([parts, argument, attributes]):
            if type(part) is Inert:  # the library would fail on it later, and not say why
                raise part.refusal()
        items, keys, values = parts
        for item in items:
            table.sandbox.read(made, "append")(item)
        for key, value in zip(keys, values, strict=True):
            made[key] = value
        if "argument" in state:
            _special(table.sandbox, cls, "__setstate__")(made, argument)
        for name in attributes:
            table.sandbox.check_attribute(made, name)
        store(made, attributes)

    _run(fields, cls, restore)


def _special(sandbox: Sandbox, cls: type, name: str) -> Any:
    """A method that confined code could not call. Whichever library defines it must be allowed."""
    definer = next(definers(cls, name), object)
    is_plain = name == "__new__" and definer in (object, dict, list, set, tuple, int, float, str)
    if not is_plain:
        sandbox.require(str(home_of(definer)), f"call `{definer.__name__}.{name}`")
    return getattr(cls, name)


def _run(fields: Fields, cls: type, step: Any) -> Any:
    try:
        return fields.table.sandbox.settings.run(step)
    except ArchiveError:
        raise
    except Exception as error:
        reason = f"{type(error).__name__}: {error}"
        raise ArchiveError(f"a `{cls.__name__}` failed to restore itself: {reason}") from error
