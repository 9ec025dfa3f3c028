"""Search what a plan is about to replace for an object whose death someone could notice.

The specialiser has searched its examples further: see `core/objects/finalisers.py`.
"""

from __future__ import annotations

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

_MAX_SEARCHED = 32


def is_watched(rt: Runtime, subject: Pointer) -> Reg:
    """Numbers, and arrays with neither a base nor a weak reference, need no search."""
    answer = Local(~(rt.has_class(subject, float) | rt.has_class(subject, int)))
    with rt.when(rt.has_class(subject, np.ndarray)):
        base, references = map(subject.pointer_at, (NdArray.BASE, NdArray.WEAK_REFERENCES))
        answer.set(~(base.is_null & references.is_null))
    with rt.when(answer.get()):
        answer.set(_search(rt, subject))
    return answer.get()


@helper(BOOL)
def _search(rt: Runtime, subject: Pointer) -> Reg:
    """Breadth first, with a queue whose first word counts the rest."""
    queue, position, visitor = rt.stack(I64, 1 + _MAX_SEARCHED), rt.integers([0]), _visitor(rt)
    queue.store(rt.index(0))
    _enqueue(rt, subject, queue)
    with rt.loop() as leave_if:
        leave_if(position.load().eq(queue.load()))
        position.store(position.load() + 1)
        cls = class_of(item := (queue + position.load()).load_pointer())
        rt.give_if(~cls.pointer_at(PyType.FINALISE).is_null, True)
        with rt.when((offset := cls.number_at(PyType.WEAK_REFERENCES)).ne(0)):
            rt.give_if(~item.pointer_at(offset).is_null, True)
        with (
            rt.when(rt.has_class(item, np.ndarray)),
            rt.when(~(base := item.pointer_at(NdArray.BASE)).is_null),
        ):
            _enqueue(rt, base, queue)
        is_code = rt.has_class(item, FunctionType) | rt.has_class(item, ModuleType)
        with rt.when((cls.number_at(PyType.FLAGS) & abi.HAS_COLLECTOR).ne(0) & ~is_code):
            rt.call_at(cls.pointer_at(PyType.TRAVERSE), llvm_type(I32), item, visitor, queue)
    return flag(rt, False)


def _visitor(rt: Runtime) -> Pointer:
    """For `tp_traverse`, which stops once the queue is full."""
    function = new_function(rt.module, "visit", llvm_type(I32), [POINTER, POINTER])
    with rt.writing(function):
        queue = Pointer(rt, function.args[1], I64)
        _enqueue(rt, Pointer(rt, function.args[0]), queue)
        rt.give(queue.load().eq(_MAX_SEARCHED).cast(I32))
    return rt.address_of(function)


def _enqueue(rt: Runtime, item: Pointer, queue: Pointer) -> None:
    is_class = (class_of(item).number_at(PyType.FLAGS) & abi.MAKES_CLASSES).ne(0)
    with rt.when(~is_class & (queue.load() < _MAX_SEARCHED)):
        queue.store(queue.load() + 1)
        (queue + queue.load()).store_pointer(item)
