"""Search what a plan is about to replace for an object whose death someone could notice.

The nearest objects are searched whoever else holds them, since the plan may drop those holders too.
So is all that would die with it, and too much of that counts as a find. The
specialiser has searched its examples whole: see `core/objects/finalisers.py`.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator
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
_OWN_REFERENCES = 2
"""That of the place which is being assigned, and the plan's."""
_DYING_QUEUE = 1
"""It follows the count of visits."""


def is_watched(rt: Runtime, subject: Pointer, is_near: bool, is_deep: bool) -> Reg:
    """Numbers, and arrays with neither a base nor a weak reference, need no search."""
    if not (is_near or is_deep):
        return flag(rt, False)
    answer = Local(~(rt.has_class(subject, float) | rt.has_class(subject, int)))
    with rt.when(rt.has_class(subject, np.ndarray)):
        base, references = map(subject.pointer_at, (NdArray.BASE, NdArray.WEAK_REFERENCES))
        answer.set(~(base.is_null & references.is_null))
    with rt.when(answer.get()):
        answer.set(_search(rt, subject) if is_near else flag(rt, False))
        if is_deep:
            answer.set(answer.get() | _search_dying(rt, subject))
    return answer.get()


@helper(BOOL)
def _search(rt: Runtime, subject: Pointer) -> Reg:
    """Breadth first, with a queue whose first word counts the rest."""
    queue, visitor = rt.stack(I64, 1 + _NEAREST), _visitor(rt, _enqueue)
    queue.store(rt.index(0))
    _enqueue(rt, subject, queue)
    with _each_of(rt, queue) as item:
        rt.give_if(_has_watcher(rt, item), True)
        _traverse(rt, item, visitor, queue)
    return flag(rt, False)


@helper(BOOL)
def _search_dying(rt: Runtime, subject: Pointer) -> Reg:
    """Trial deletion, as in the cycle collector. The same visits then put the counts back."""
    rt.give_if(subject.number_at(abi.PyObject.REFERENCES) > _OWN_REFERENCES, False, likely=None)
    words = rt.stack(I64, _DYING_QUEUE + 1 + MAX_DYING)
    queue, is_found = words + _DYING_QUEUE, Local(flag(rt, False))
    queue.store(rt.index(1))
    (queue + 1).store_pointer(subject)
    for visit in (_drop, _restore):
        words.store(rt.index(0))
        visitor = _visitor(rt, visit)
        with _each_of(rt, queue) as item:
            _traverse(rt, item, visitor, words)
            if visit is _restore:
                is_found.set(is_found.get() | _has_watcher(rt, item))
    return is_found.get() | words.load().eq(MAX_DROPPED) | queue.load().eq(MAX_DYING)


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


def _enqueue(rt: Runtime, item: Pointer, queue: Pointer, room: int = _NEAREST) -> Reg:
    with rt.when(~_is_class(item) & (queue.load() < room)):
        queue.store(queue.load() + 1)
        (queue + queue.load()).store_pointer(item)
    return queue.load().eq(room)


def _drop(rt: Runtime, item: Pointer, words: Pointer) -> Reg:
    with _counting(rt, item, words, -1) as references, rt.when(references.eq(0)):
        _enqueue(rt, item, words + _DYING_QUEUE, MAX_DYING)
    return words.load().eq(MAX_DROPPED)


def _restore(rt: Runtime, item: Pointer, words: Pointer) -> Reg:
    with _counting(rt, item, words, 1):
        pass
    return words.load().eq(MAX_DROPPED)


@contextmanager
def _counting(rt: Runtime, item: Pointer, words: Pointer, change: int) -> Iterator[Reg]:
    """Count a visit, and change the references of an object that holds or watches anything."""
    with rt.when(words.load() < MAX_DROPPED):
        words.store(words.load() + 1)
        cls = class_of(item)
        traits = cls.number_at(PyType.FLAGS) & abi.HAS_COLLECTOR | cls.number_at(PyType.FINALISE)
        with rt.when((traits | cls.number_at(PyType.WEAK_REFERENCES)).ne(0) & ~_is_class(item)):
            references = (item + abi.PyObject.REFERENCES).view(I64)
            references.store(references.load() + change)
            yield references.load()


def _is_class(item: Pointer) -> Reg:
    return (class_of(item).number_at(PyType.FLAGS) & abi.MAKES_CLASSES).ne(0)
