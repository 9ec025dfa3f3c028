"""Search what a plan is about to replace for an object whose death someone could notice.

The nearest objects are searched whoever else holds them, since the plan may drop those holders too.
So is all that would die with it, and too much of that counts as a find. The
specialiser has searched its examples whole: see `core/objects/finalisers.py`.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from types import FunctionType, ModuleType

import numpy as np

from recursive.core.backends.llvm import abi
from recursive.core.backends.llvm.abi import NdArray, PyType
from recursive.core.backends.llvm.emit import (
    BOOL,
    I32,
    I64,
    POINTER,
    Local,
    Pointer,
    Reg,
    llvm_type,
    new_function,
)
from recursive.core.backends.llvm.runtime import Runtime, class_of, helper
from recursive.core.backends.llvm.values import flag
from recursive.core.objects.finalisers import MAX_DROPPED, MAX_DYING

_NEAREST = 32
_CLEAR, _FOUND, _UNFINISHED = range(3)
_MOST_VISITS, _ROOM, _DYING_QUEUE = 1, 2, 3
"""The words that follow the count of visits."""


def is_watched(rt: Runtime, subject: Pointer, beyond: Callable[[], Reg]) -> Reg:
    """`beyond` emits the answer for one that holds more than the nearest objects.

    Numbers, and arrays with neither a base nor a weak reference, need no search.
    """
    answer = Local(~(rt.has_class(subject, float) | rt.has_class(subject, int)))
    with rt.when(rt.has_class(subject, np.ndarray)):
        base, references = map(subject.pointer_at, (NdArray.BASE, NdArray.WEAK_REFERENCES))
        answer.set(~(base.is_null & references.is_null))
    with rt.when(answer.get()):
        answer.set((outcome := _search(rt, subject)).eq(_FOUND))
        with rt.when(outcome.eq(_UNFINISHED)):
            answer.set(beyond())
    return answer.get()


def is_dying_watched(
    rt: Runtime, dropped: Sequence[Pointer], slots: Pointer, slot_count: Reg, scale: int
) -> Reg:
    """The references in the plan's `slots` keep nothing alive."""
    places = rt.stack(I64, len(dropped))
    for position, subject in enumerate(dropped):
        (places + position).store_pointer(subject)
    words = rt.stack(I64, _DYING_QUEUE + 1 + MAX_DYING * scale)
    (words + _MOST_VISITS).store(rt.index(MAX_DROPPED * scale))
    (words + _ROOM).store(rt.index(MAX_DYING * scale))
    return _search_dying(rt, places, rt.index(len(dropped)), slots, slot_count, words)


@helper(I64)
def _search(rt: Runtime, subject: Pointer) -> Reg:
    """Breadth first, with a queue whose first word counts the rest."""
    queue, visitor = rt.stack(I64, 1 + _NEAREST), _visitor(rt, _enqueue)
    queue.store(rt.index(0))
    _enqueue(rt, subject, queue)
    with _each_of(rt, queue) as item:
        rt.give_if(_has_watcher(rt, item), rt.index(_FOUND))
        _traverse(rt, item, visitor, queue)
    return queue.load().eq(_NEAREST).select(rt.index(_UNFINISHED), rt.index(_CLEAR))


@helper(BOOL)
def _search_dying(
    rt: Runtime, places: Pointer, count: Reg, slots: Pointer, slot_count: Reg, words: Pointer
) -> Reg:
    """Trial deletion, as in the cycle collector. The same visits then put the counts back."""
    places, slots, words = places.view(I64), slots.view(I64), words.view(I64)
    queue, is_found = words + _DYING_QUEUE, Local(flag(rt, False))
    queue.store(rt.index(0))
    for visit, change in ((_drop, -1), (_restore, 1)):
        with rt.range(0, slot_count) as i, rt.when(~(own := (slots + i).load_pointer()).is_null):
            _add_references(own, change)
        words.store(rt.index(0))
        visitor = _visitor(rt, visit)
        with rt.range(0, count) as i:
            rt.call_at(visitor, llvm_type(I32), (places + i).load_pointer(), words)
        with _each_of(rt, queue) as item:
            _traverse(rt, item, visitor, words)
            if visit is _restore:
                is_found.set(is_found.get() | _has_watcher(rt, item))
    return is_found.get() | _is_spent(words) | queue.load().eq((words + _ROOM).load())


@contextmanager
def _each_of(rt: Runtime, queue: Pointer) -> Iterator[Pointer]:
    """The queue may grow meanwhile."""
    position = Local(rt.index(0))
    with rt.loop() as leave_if:
        leave_if(position.get().eq(queue.load()))
        position.set(position.get() + 1)
        yield (queue + position.get()).load_pointer()


def _has_watcher(rt: Runtime, item: Pointer) -> Reg:
    cls = class_of(item)
    found = Local(~cls.pointer_at(PyType.FINALISE).is_null)
    with rt.when((offset := cls.number_at(PyType.WEAK_REFERENCES)).ne(0)):
        found.set(found.get() | ~item.pointer_at(offset).is_null)
    return found.get()


def _traverse(rt: Runtime, item: Pointer, visitor: Pointer, state: Pointer) -> None:
    with (
        rt.when(rt.has_class(item, np.ndarray)),
        rt.when(~(base := item.pointer_at(NdArray.BASE)).is_null),
    ):
        rt.call_at(visitor, llvm_type(I32), base, state)
    cls, is_code = class_of(item), rt.has_class(item, FunctionType) | rt.has_class(item, ModuleType)
    with rt.when((cls.number_at(PyType.FLAGS) & abi.HAS_COLLECTOR).ne(0) & ~is_code):
        rt.call_at(cls.pointer_at(PyType.TRAVERSE), llvm_type(I32), item, visitor, state)


def _visitor(rt: Runtime, visit: Callable[[Runtime, Pointer, Pointer], Reg]) -> Pointer:
    """For `tp_traverse`, which stops once `visit` gives true. It has no table of objects."""
    name = rt.module.get_unique_name("visit")
    function = new_function(rt.module, name, llvm_type(I32), [POINTER, POINTER])
    with rt.writing(function):
        item, state = Pointer(rt, function.args[0]), Pointer(rt, function.args[1], I64)
        rt.give(visit(rt, item, state).cast(I32))
    return rt.address_of(function)


def _enqueue(rt: Runtime, item: Pointer, queue: Pointer, room: int | Reg = _NEAREST) -> Reg:
    with rt.when(~_is_class(item) & (queue.load() < room)):
        queue.store(queue.load() + 1)
        (queue + queue.load()).store_pointer(item)
    return queue.load().eq(room)


def _drop(rt: Runtime, item: Pointer, words: Pointer) -> Reg:
    with _counting(rt, item, words, -1) as references, rt.when(references.eq(0)):
        _enqueue(rt, item, words + _DYING_QUEUE, (words + _ROOM).load())
    return _is_spent(words)


def _restore(rt: Runtime, item: Pointer, words: Pointer) -> Reg:
    with _counting(rt, item, words, 1):
        pass
    return _is_spent(words)


def _is_spent(words: Pointer) -> Reg:
    return words.load().eq((words + _MOST_VISITS).load())


@contextmanager
def _counting(rt: Runtime, item: Pointer, words: Pointer, change: int) -> Iterator[Reg]:
    """Count a visit, and change the references of an object that holds or watches anything."""
    with rt.when(~_is_spent(words)):
        words.store(words.load() + 1)
        cls = class_of(item)
        traits = cls.number_at(PyType.FLAGS) & abi.HAS_COLLECTOR | cls.number_at(PyType.FINALISE)
        with rt.when((traits | cls.number_at(PyType.WEAK_REFERENCES)).ne(0) & ~_is_class(item)):
            yield _add_references(item, change)


def _add_references(item: Pointer, change: int) -> Reg:
    references = (item + abi.PyObject.REFERENCES).view(I64)
    references.store(references.load() + change)
    return references.load()


def _is_class(item: Pointer) -> Reg:
    return (class_of(item).number_at(PyType.FLAGS) & abi.MAKES_CLASSES).ne(0)
