"""Check assumptions about names, classes and functions, usually in a few loads.

CPython gives a dict and a class a new version at each change. While the versions and the fields of
the functions are what they were, so is the verdict. A dict that has changed has its names looked up
again, and anything else is put to Python.
"""

from __future__ import annotations

from recursive.core.backends.cpython import fields
from recursive.core.backends.cpython.tables import TableItem, Word
from recursive.core.backends.llvm import abi
from recursive.core.backends.llvm.emit import (
    I32,
    I64,
    POINTER,
    Index,
    Local,
    Pointer,
    Reg,
    llvm_type,
    new_function,
)
from recursive.core.backends.llvm.linker import Linked
from recursive.core.backends.llvm.runtime import (
    Builtin,
    Runtime,
    class_of,
    helper,
    length_of,
    tuple_item,
)
from recursive.core.ops import python


def are_unchanged(rt: Runtime, pairs: Pointer, count: Reg, at_least: int = 0) -> Reg:
    """Whether each address still holds the word that follows it. The first few need no loop."""
    difference = Local(rt.index(0))

    def compare(i: Index) -> None:
        now, then = (pairs + i).load_pointer(I64).load(), (pairs + (i + 1)).load()
        difference.set(difference.get() | (now ^ then))

    for first in range(at_least):
        compare(2 * first)
    with rt.range(2 * at_least, 2 * count, 2) as i:
        compare(i)
    return difference.get().eq(0)


def hold(rt: Runtime, table: Pointer, at_least: int = 0) -> Reg:
    """1 or 0, or -1 with an error set. The table watches `at_least` so many words."""
    words = _words(table)
    verdict = Local((words + Word.VERDICT).load().cast(I32))
    count = (words + Word.COUNT).load()
    with rt.when(~are_unchanged(rt, words + Word.FIRST, count, at_least), likely=False):
        verdict.set(_still_hold(rt, rt.retain(table)))
        rt.release(table)
    return verdict.get()


@helper(I32)
def _still_hold(rt: Runtime, table: Pointer) -> Reg:
    words = _words(table)
    pairs, definitions = words + Word.FIRST, (words + Word.DEFINITIONS).load()
    with rt.when(~are_unchanged(rt, pairs, definitions), likely=False):
        answer = rt.vectorcall(tuple_item(table, TableItem.REVIEW), rt.null(), 0)
        rt.give_if(answer.is_null, -1, likely=None)
        rt.release(answer)
    rt.give_if((words + Word.VERDICT).load().eq(0), 0)

    namespaces = tuple_item(table, TableItem.NAMESPACES)
    with rt.range(0, length_of(namespaces)) as i:
        namespace, names, values = (tuple_item(tuple_item(namespaces, i), k) for k in range(3))
        version, seen = namespace.number_at(abi.PyDict.VERSION), pairs + (2 * (definitions + i) + 1)
        with rt.when(version.ne(seen.load())):
            with rt.range(0, length_of(names)) as k:
                found = fields.look_up(rt, namespace, tuple_item(names, k))
                found = found.is_null.choose(rt.object(python.UNBOUND), found)
                rt.give_if(~found.eq(tuple_item(values, k)), 0)
            seen.store(version)
    return rt.constant(1, I32)


def emit_class_guard() -> list[Linked]:
    """The code of a `ClassGuard`: the way in for a builtin, and that for a `partial` of one."""
    state = object()  # stands for each guard's own tuple
    rt = Builtin("class_guard", state)
    version, passed, otherwise = (tuple_item(rt.object(state), i) for i in range(3))
    with rt.when(rt.count > 0, likely=True):
        found = class_of(rt.arguments.load_pointer()).number_at(abi.PyType.VERSION)
        with rt.when(found.eq(version.pointer_at(abi.NdArray.DATA, I64).load()), likely=True):
            rt.give(rt.pass_on(passed))
    rt.give(rt.pass_on(otherwise))

    guard, types = rt.function, [POINTER, POINTER, llvm_type(I64), POINTER]
    from_partial = new_function(rt.module, "partial", POINTER, types, is_internal=False)
    with rt.writing(from_partial):
        partial, arguments, _, keywords = (Pointer(rt, it, I64) for it in from_partial.args)
        table = partial.pointer_at(abi.Partial.FUNCTION).pointer_at(abi.PyBuiltin.SELF)
        count = Reg(rt, from_partial.args[2], I64) & abi.ARGUMENT_COUNT
        rt.give(rt.call(guard.name, table, arguments, count, keywords))
    return rt.module.load(guard, from_partial)


def _words(table: Pointer) -> Pointer:
    return tuple_item(table, TableItem.WORDS).pointer_at(abi.NdArray.DATA, I64)
