"""Calls from Python into loaded code, whose classes are remade and whose settings are its own.

Without this, `op is Op.ADD` would be false for the caller's own `Op.ADD`, inside and out.
"""

from __future__ import annotations

import enum
import itertools
import operator
import sys
from collections import deque
from collections.abc import Callable
from types import GeneratorType
from typing import Any
from weakref import WeakSet

import numpy as np

from recursive.archive.class_map import ClassMap, same_member
from recursive.archive.copies import INNER, OUTER, Copies, Pair, is_fixed
from recursive.core.base.tracebacks import tidy
from recursive.core.objects.instances import PLAIN, SCALARS, instance_dict
from recursive.core.objects.libraries import user_functions_in
from recursive.core.objects.stored import Marshaller
from recursive.core.sandbox import Sandbox
from recursive.core.sandbox.names import is_loaded
from recursive.core.sandbox.settings import stepwise
from recursive.core.support.locking import COMPILER

_CLASS_TESTS = {"__class__", "isinstance", "match_class", "type"}
_OF_RAISED = ("__traceback__", "__cause__", "__context__", "__suppress_context__")
_WATCHED = (list, dict, set, deque)
_ITERABLES: list[Any] = [[], (), set(), {}, {}.values(), {}.items(), reversed([])]
_ITERATORS = {
    *(GeneratorType, enumerate, filter, map, zip, itertools.chain, itertools.cycle),
    *(itertools.islice, *(type(iter(it)) for it in _ITERABLES)),
}


class ArchiveMarshaller(Marshaller):
    """The marshaller of one loaded archive."""

    def __init__(self, classes: list[type], spelled: set[str], sandbox: Sandbox) -> None:
        self._class_map = class_map = ClassMap(classes, spelled, sandbox.is_open, self._callback)
        self._masking, may_change = sandbox.masking, sandbox.settings.may_change.is_set()
        self._run: Callable[..., Any] = sandbox.settings.run if may_change else operator.call
        self._copies = Copies(class_map, sandbox.masking.note_class, self._if_needed)
        self._exposed: dict[int, Any] = {}
        """The containers that both sides hold as they are, and so may put their classes in."""
        self._running: list[object] = []
        """The calls that are under way. Unlike a count, a list needs no lock."""
        self._programs: WeakSet[Any] = WeakSet()
        self._tests_classes = class_map.has_values or bool(spelled & _CLASS_TESTS and classes)
        self._sees_every_call = may_change
        self._has_copies, self.intercepts = False, self._sees_every_call

    def call(self, callee: Callable[..., Any], skipped: int, /, *args: Any, **kwargs: Any) -> Any:
        given = lent = [*args[skipped:], *kwargs.values()]
        aliases: list[tuple[Any, Any]] = []
        if self._has_copies or not all(map(_is_flat, given)):
            given, lent = self._alias(given, aliases) or self._enter(list(map(self._lazily, given)))
            count = len(args) - skipped
            args = (*args[:skipped], *given[:count])
            kwargs = dict(zip(kwargs, given[count:], strict=True))
        self._running.append(callee)
        watched = list(filter(self._is_watched, lent))
        counts = list(map(sys.getrefcount, watched))
        try:
            outcome = [self._run(callee, *args, **kwargs)]
        except BaseException as error:
            if (raised := self._leave_with(error, lent, aliases)) is error:
                raise
        else:
            if watched:  # a container that has gained a reference was kept
                pairs = zip(map(sys.getrefcount, watched), counts, strict=True)
                self._watch(list(itertools.compress(watched, [now > was for now, was in pairs])))
            if self._is_watched(outcome[0]) and not outcome[0]:  # the program may yet fill it
                self._watch(outcome)
            del given, args, kwargs, watched  # or their copies would count as held
            return self._stepped(self._leave(outcome, lent, aliases).pop())
        raise raised

    def inward(self, value: Any) -> Any:
        if _is_flat(value) and not self._is_watched(value):
            return value
        (value,), lent = self._enter([value])
        self._watch(lent)
        return value

    def outward(self, value: Any, is_state: bool = False) -> Any:
        is_watched = self._is_watched(value) and (is_state or not value)
        if not (is_watched or self._has_copies):
            if _is_flat(value):
                return value
            if isinstance(value, enum.Enum):
                outer = self._class_map.outer_class(type(value))
                return same_member(value, outer) if outer else value
        with COMPILER:
            shared = list(self._exposed.values())
            (value,), passed = self._copies.carry(INNER, [value], shared, not self._running)
            self._watch(passed if is_watched else [])
        return value if is_state else self._stepped(value)

    def outward_error(self, error: BaseException) -> BaseException:
        self._running.append(error)  # for the call, which is about to be left
        return self._leave_with(error, [], [])

    def flush(self) -> None:
        if self._has_copies:
            self._enter([])

    def adopt(self, program: object) -> None:
        self._programs.add(program)

    def stands_before(self, program: object) -> bool:
        return self._tests_classes and program not in self._programs

    def _is_watched(self, value: Any) -> bool:
        return type(value) in _WATCHED and self._class_map.has_values

    def _watch(self, shared: list[Any]) -> None:
        self._exposed.update((id(it), it) for it in filter(self._is_watched, shared))
        self._note_copies()

    def _if_needed(self, callee: Any) -> Callable[..., Any] | None:
        """A callback stays as it is, and so may be compiled, if nothing needs translating."""
        is_callers = user_functions_in(getattr(callee, "func", callee)) and not is_loaded(callee)
        if (is_callers and self._masking.excludes_masks) or self._class_map.is_reached_by(callee):
            return self._callback(callee)
        return None

    def _callback(self, callee: Callable[..., Any]) -> Callable[..., Any]:
        """A function that tests for the caller's classes has to be given those."""

        def call_back(*args: Any, **kwargs: Any) -> Any:
            if all(map(_is_number, (*args, *kwargs.values()))) and not self._copies.has_state:
                return self.inward(callee(*args, **kwargs))
            with COMPILER:
                given, lent = self._copies.carry(INNER, [*args, *kwargs.values()], (), False)
            named = dict(zip(kwargs, given[len(args) :], strict=True))
            result = callee(*given[: len(args)], **named)
            self._exposed.update((id(it), it) for it in lent)
            return self._enter([result])[0][0]

        return call_back

    def _enter(self, values: list[Any]) -> tuple[list[Any], list[Any]]:
        with COMPILER:  # since hashing a key may compile
            try:
                return self._copies.carry(OUTER, values, self._exposed.values())
            finally:
                for key in list(self._exposed):
                    # Our dict has one reference, the argument another, and one side the third.
                    is_let_go = sys.getrefcount(self._exposed[key]) <= 3
                    if is_let_go or key in self._copies.pairs[OUTER]:
                        del self._exposed[key]
                self._note_copies()

    def _alias(
        self, given: list[Any], aliases: list[tuple[Any, Any]]
    ) -> tuple[list[Any], list[Any]] | None:
        """A short cut for the usual record of numbers, which needs no walk to share its dict."""
        others = [index for index, it in enumerate(given) if not _is_flat(it)]
        if self._has_copies or len(others) != 1:
            return None
        (index,) = others
        if (alias := self._copies.bare_alias(value := given[index])) is None:
            return None
        if not _is_flat(namespace := instance_dict(value)):
            return None
        object.__setattr__(alias, "__dict__", namespace)
        aliases.append((value, alias))
        before, after = given[:index], given[index + 1 :]
        return [*before, alias, *after], [*before, *after]

    def _leave(
        self, outcome: list[Any], lent: list[Any], aliases: list[tuple[Any, Any]]
    ) -> list[Any]:
        """`outcome` is changed in place, so that no one else holds the program's side of it."""
        self._running.pop()
        # The tuple has one reference to an alias, and the argument here is the other.
        if (
            aliases
            and sys.getrefcount(aliases[0][1]) <= 2
            and _is_flat(instance_dict(aliases[0][0]))
        ):
            aliases.clear()
        if aliases or self._has_copies or not all(map(_is_flat, [*outcome, *lent])):
            mutable = [it for it in (*lent, *self._exposed.values()) if not is_fixed(type(it))]
            with COMPILER:
                if aliases and id(aliases[0][0]) not in self._copies.pairs[OUTER]:
                    self._copies.add(Pair([*aliases.pop()], []))
                outcome[:] = self._copies.carry(INNER, outcome, mutable, not self._running)[0]
                self._copies.collect()
                self._note_copies()
        return outcome

    def _note_copies(self) -> None:
        self._has_copies = bool(self._copies.pairs[OUTER] or self._exposed)
        self.intercepts = self._sees_every_call or self._has_copies

    def _leave_with(
        self, error: BaseException, lent: list[Any], aliases: list[tuple[Any, Any]]
    ) -> BaseException:
        raised: BaseException = self._leave([error], lent, aliases)[0]
        tidy(error)
        for name in _OF_RAISED if raised is not error else ():
            object.__setattr__(raised, name, getattr(error, name))
        return raised

    def _stepped(self, result: Any) -> Any:
        """Each step of a generator is a call."""
        if type(result) is not GeneratorType or not self._class_map.remade:
            return result
        return stepwise(result, lambda step, *args: self.call(step, 0, *args))

    def _lazily(self, value: Any) -> Any:
        """An iterator's items are translated as they come."""
        if not (self._class_map.has_values and type(value) in _ITERATORS):
            return value
        if type(value) is GeneratorType:
            return stepwise(value, lambda step, *args: self.inward(step(*args)))
        return map(self.inward, value)


def _is_number(value: Any) -> bool:
    return type(value) in PLAIN and _is_flat(value)


def _is_flat(value: Any) -> bool:
    """Whether this is a number, an array of numbers, or one plain container of such."""
    cls = type(value)
    if cls in PLAIN:
        return cls is not np.ndarray or not value.dtype.hasobject
    if cls is dict:
        value = [*value, *value.values()]
    elif cls is not list and cls is not tuple:
        return False
    classes = set(map(type, value))
    return classes <= SCALARS or (classes <= PLAIN and all(map(_is_flat, value)))
