"""What an `lru_cache` holds. It is state: a result may have been drawn, shared or changed since."""

from __future__ import annotations

import functools
import gc
from collections.abc import Iterator
from typing import Any, NamedTuple

from recursive.archive.survey import Item, Json, Survey
from recursive.archive.table import Fields, Making, Stage
from recursive.core.objects.instances import SCALARS
from recursive.core.objects.mro import class_member


class _Entry(NamedTuple):
    arguments: tuple[Any, ...]
    keywords: dict[str, Any]
    result: Any


class Caches:
    """An entry waits until its arguments are known to be ones that loaded code could pass."""

    def __init__(self, survey: Survey) -> None:
        self._survey = survey
        self._waiting: dict[Item, list[_Entry]] = {}
        survey.chores.append(self._add_entries)

    def add(self, cache: Any) -> None:
        self._waiting[self._survey.current] = list(_entries(cache))

    def _add_entries(self) -> None:
        survey = self._survey
        for item, entries in list(self._waiting.items()):
            self._waiting[item] = []
            # A result may show what a class keeps out of its state.
            for entry in () if survey.withholds_state else entries:
                if not all(map(self._can_recur, [*entry.arguments, *entry.keywords.values()])):
                    self._waiting[item].append(entry)
                elif type(entry.result) in SCALARS or not survey.described(entry.result).problem:
                    with survey.within(item), survey.aside():
                        described = self._describe(entry)
                    item.record.setdefault("state", {}).setdefault("entries", []).append(described)

    def _can_recur(self, argument: Any) -> bool:
        """Whether loaded code could pass this argument. It could not pass another model."""
        if type(argument) is tuple:
            return all(map(self._can_recur, argument))
        hashing = class_member(type(argument), "__hash__")
        is_by_identity = hashing is vars(object)["__hash__"] and argument is not None
        return not is_by_identity or self._survey.has_met(argument)

    def _describe(self, entry: _Entry) -> Json:
        return {
            "arguments": self._survey.values(entry.arguments),
            "keywords": self._survey.members(entry.keywords),
            "result": self._survey.value(entry.result),
        }


def _entries(cache: Any) -> Iterator[_Entry]:
    """Oldest first. Only the garbage collector is shown them."""
    held, options = gc.get_referents(cache), cache.cache_parameters()
    table = next(it for it in reversed(held) if type(it) is dict and it is not vars(cache))
    marker = next(it for it in reversed(held) if type(it) is object)
    pairs = list(table.items())
    if options["maxsize"] is not None:  # each key, its result, and the class of their link
        start = next((at for at, it in enumerate(held) if any(it is key for key in table)), 0)
        links = held[start : start + 3 * len(pairs)]
        pairs = list(zip(links[::3], links[1::3], strict=False))
    for key, result in pairs:
        parts = key if type(key) is tuple else (key,)
        count = next((at for at, it in enumerate(parts) if it is marker), None)
        if count is None:
            yield _Entry(parts[: len(parts) // 2] if options["typed"] else parts, {}, result)
            continue
        named = parts[count + 1 :]
        if options["typed"]:  # the class of each argument follows
            named = named[: (len(named) - count) * 2 // 3]
        yield _Entry(parts[:count], dict(zip(named[::2], named[1::2], strict=True)), result)


def remake(fields: Fields, inner: Any) -> Making:
    """A cache cannot be written to, so its calls are made again, and given their old results."""
    decorate = functools.lru_cache(fields.value("maxsize", int | None), fields.flag("typed"))
    if not (entries := fields.state.groups("entries")):
        yield decorate(inner)
        return
    replayed: list[Any] = []

    def call(*args: Any, **kwargs: Any) -> Any:
        return replayed[0] if replayed else inner(*args, **kwargs)

    yield (cache := functools.update_wrapper(decorate(call), inner))
    yield Stage.RESTORING if fields.table.order else Stage.HASHING
    for entry in entries:
        arguments, keywords = entry.values("arguments"), entry.members("keywords")
        fields.table.check_weights([*arguments, *keywords.values()])
        replayed[:] = [entry.value("result")]
        cache(*arguments, **keywords)
    replayed.clear()
