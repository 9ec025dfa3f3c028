"""How generated code reaches Python: constants, C functions, references and shared helpers.

No address of an object is compiled in. Objects come from a table, the builtin's `self`, so equal
graphs give equal text. A *slot* is a place that holds null or one counted reference.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Hashable, Iterator, Sequence
from contextlib import contextmanager
from types import BuiltinFunctionType
from typing import Any, TypeVar, cast

from recursive.annotations.types import Array, DType
from recursive.core.backends.llvm import abi, emit, ir, jit, tiers
from recursive.core.backends.llvm.emit import (
    I32,
    I64,
    POINTER,
    U64,
    VOID,
    Code,
    Index,
    Local,
    Pointer,
    Reg,
)
from recursive.core.backends.llvm.linker import Import, Linked, Scratch
from recursive.core.support.line_marks import LineMarks

Build = TypeVar("Build", bound=Callable[..., Any])

_MORTAL_BELOW = 1 << 29


class LlvmModule(ir.Module):
    """A module whose functions have one table."""

    def __init__(self) -> None:
        super().__init__()
        self.objects: list[object] = []
        self._positions: dict[int, int] = {}
        self.helpers: dict[Hashable, ir.Function] = {}
        self.imports: dict[str, Import] = {}
        """The helpers that other modules hold, and NumPy's routines."""
        self.late_imports: dict[str, Callable[[], Import]] = {}
        """Those whose code is still being made."""
        self.own_count = 0
        """The first so many objects only hold places."""
        self.line_marks: LineMarks | None = None
        """If it is being profiled: see `marking.py`."""
        self._new_helpers: _HelperLibrary | None = None

    def position_of(self, value: object) -> int:
        position = self._positions.setdefault(id(value), len(self.objects))
        if position == len(self.objects):
            self.objects.append(value)
        return position

    def library(self) -> LlvmModule:
        """Where to define the shared helpers that the process does not have yet."""
        self._new_helpers = self._new_helpers or _HelperLibrary()
        return self._new_helpers

    def load(
        self,
        *exports: ir.Function,
        patience: int = tiers.MOST_PATIENCE,
        meanwhile: Callable[[], object] | None = None,
    ) -> list[Linked]:
        """It is optimised after `patience` counted calls, or once code that calls it is.

        `meanwhile` is other work, for while LLVM is busy.
        """
        translation = jit.Translation(self, patience)
        if meanwhile or (self._new_helpers and patience):
            translation.start()
        if self._new_helpers:
            self._new_helpers.share(meanwhile)
        elif meanwhile:
            meanwhile()
        for key, function in self.helpers.items():
            if function.is_declaration:
                self.imports[function.name] = _shared_helpers[key].as_import(function.name)
                self.objects[self.position_of(function)] = _shared_helpers[key].table
        names = (function.name for function in exports)
        imports = *self.imports.values(), *(find() for find in self.late_imports.values())
        loaded = translation.load(*names, imports=imports)
        table = (*[None] * self.own_count, *self.objects[self.own_count :], loaded)
        return [Linked(table, export) for export in range(len(exports))]


class _HelperLibrary(LlvmModule):
    """The shared helpers that one module is the first to use. Each trip through LLVM has a cost."""

    def library(self) -> LlvmModule:
        return self

    def share(self, meanwhile: Callable[[], object] | None) -> None:
        shared = {key: it for key, it in self.helpers.items() if it.blocks and not it.linkage}
        linked = self.load(*shared.values(), meanwhile=meanwhile)
        _shared_helpers.update(zip(shared, linked, strict=True))


_shared_helpers: dict[Hashable, Linked] = {}


class Runtime(Code):
    """A function that can reach Python, since its first parameter is the table."""

    module: LlvmModule

    def __init__(self, function: ir.Function) -> None:
        super().__init__(function)
        self.table = Pointer(self, function.args[0])

    def object(self, value: object) -> Pointer:
        """A borrowed reference to a constant."""
        loaded = self.table.pointer_at(abi.PyObject.ITEMS + 8 * self.module.position_of(value))
        loaded.ir.mark("invariant.load")
        return loaded

    def scratch(self, count: int) -> Pointer:
        """An array of so many words, which start as zero and last from call to call."""
        return self.object(Scratch(*[0] * count))

    def link(self, name: str, find: Callable[..., int | None], *arguments: Hashable) -> str:
        """Give a name to the C function at `find(*arguments)`."""
        self.module.imports[name] = Import(name, find, arguments)
        return name

    @contextmanager
    def in_quick_code(self) -> Iterator[Pointer]:
        """What optimised code leaves out. Gives the module's `tiers.Word`s."""
        words = Pointer(self, ir.Value(POINTER, f"@{tiers.STATE}")).load_pointer(I64)
        with self.when(~words.is_null, likely=False):
            yield words

    def count_call(self) -> None:
        """At the start of a way in from Python. Gives null if it is interrupted as it waits."""
        with self.in_quick_code() as words:
            (countdown := words + tiers.Word.COUNTDOWN).store(left := countdown.load() - 1)
            with self.when(left <= 0):
                with self.when(is_hot := (words + tiers.Word.IS_HOT).load().ne(0)):
                    self.wait_for_optimiser(words)
                with self.when(~is_hot):
                    self._start_optimiser(words)

    def _start_optimiser(self, words: Pointer) -> None:
        (words + tiers.Word.IS_HOT).store(self.index(True))
        (words + tiers.Word.COUNTDOWN).store((words + tiers.Word.GRACE).load())
        self.release(self.call("PyObject_CallNoArgs", (words + tiers.Word.START).load_pointer()))
        self.run("PyErr_Clear")  # if there is no thread to be had, a later call does the work

    def wait_for_optimiser(self, words: Pointer) -> None:
        """Near the recursion limit it does not wait. On any other error the function gives null."""
        with self.when(~(finish := (words + tiers.Word.FINISH).load_pointer()).is_null):
            with self.when((result := self.call("PyObject_CallNoArgs", finish)).is_null):
                error = Pointer(self, self._recursion_error()).load_pointer()
                self.give_if(self.number("PyErr_ExceptionMatches", error).eq(0), result)
                self.run("PyErr_Clear")
            self.release(result)

    def _recursion_error(self) -> ir.Symbol:
        """By its symbol, since not every way in has the table at its start."""
        name = "PyExc_RecursionError"
        return self.module.globals.get(name) or ir.Variable(self.module, name, POINTER)

    def retain(self, reference: Pointer) -> Pointer:
        """Count one more reference, unless it is null."""
        self._count(reference, 1, "Py_IncRef")
        return reference

    def release(self, reference: Pointer) -> None:
        self._count(reference, -1, "Py_DecRef")

    def _count(self, reference: Pointer, change: int, otherwise: str) -> None:
        """An object that is about to be freed, or may be immortal, is left to CPython."""
        if self.is_cold:
            self.run(otherwise, reference)
            return
        with self.when(~reference.is_null, likely=True):
            count = reference.view(I64).load() + change
            is_usual = (count - 1).view(U64) < _MORTAL_BELOW - 1
            with self.builder.if_else(is_usual.ir, likely=True) as (usual, unusual):
                with usual:
                    reference.view(I64).store(count)
                with unusual:
                    self.run(otherwise, reference)

    def vectorcall(
        self, callee: Pointer, arguments: Pointer, count: Index, keywords: Pointer | None = None
    ) -> Pointer:
        names = keywords or self.null()
        return self.call("PyObject_Vectorcall", callee, arguments, self.index(count), names)

    def fastcall(
        self, callee: Pointer, arguments: Pointer, count: Index, keywords: Pointer | None = None
    ) -> Pointer:
        """As `vectorcall`, but straight into the code of a builtin such as ours.

        It does not count towards the recursion limit, so no cycle may consist of such calls.
        """
        names, code = keywords or self.null(), Local(self.null())
        with self.when(self.has_class(callee, BuiltinFunctionType), likely=True):
            definition = callee.pointer_at(abi.PyBuiltin.DEFINITION)
            flags = definition.number_at(abi.MethodDefinition.FLAGS, I32)
            fits = flags.eq(abi.METH_FASTCALL | abi.METH_KEYWORDS)
            with self.when(fits | (flags.eq(abi.METH_FASTCALL) & names.is_null), likely=True):
                code.set(definition.pointer_at(abi.MethodDefinition.FUNCTION))
        result = Local(self.null())
        with self.builder.if_else((~code.get().is_null).ir, likely=True) as (direct, general):
            with direct:
                given = callee.pointer_at(abi.PyBuiltin.SELF), arguments, self.index(count), names
                result.set(Pointer(self, self.call_at(code.get(), POINTER, *given)))
            with general:
                result.set(self.vectorcall(callee, arguments, count, names))
        return result.get()

    def recover_if_null(self, reference: Pointer, result: Hashable) -> None:
        """If a call has failed, clear its error and return this bool or constant object."""
        with self.when(reference.is_null, likely=False):
            self.run("PyErr_Clear")
            self.give(result if isinstance(result, bool) else self.object(result))

    def has_class(self, reference: Pointer, cls: type) -> Reg:
        return class_of(reference).eq(self.object(cls))

    def integers(self, values: Sequence[Index]) -> Pointer:
        room = self.stack(I64, len(values))
        for i, value in enumerate(values):
            (room + i).store(self.index(value))
        return room


class Builtin(Runtime):
    """A function that Python calls, in a module of its own.

    `own` are constants that stand for what each function object for it has to itself.
    """

    def __init__(self, name: str, *own: object, takes_keywords: bool = True) -> None:
        types = [POINTER, POINTER, emit.llvm_type(I64), *[POINTER] * takes_keywords]
        super().__init__(emit.new_function(LlvmModule(), name, POINTER, types, is_internal=False))
        for value in own:
            self.module.position_of(value)
        self.module.own_count = len(own)
        _, arguments, count, *keywords = self.function.args
        self.arguments, self.count = Pointer(self, arguments, I64), Reg(self, count, I64)
        self.keywords = Pointer(self, keywords[0]) if keywords else self.null()
        self.count_call()

    def pass_on(self, callee: Pointer) -> Pointer:
        """Call it with this call's arguments."""
        return self.vectorcall(callee, self.arguments, self.count, self.keywords)

    def pass_on_retained(self, callee: Pointer) -> Pointer:
        """Likewise, for one that may be replaced while it runs."""
        result = self.pass_on(self.retain(callee))
        self.release(callee)
        return result

    def load(self, patience: int = tiers.MOST_PATIENCE) -> Linked:
        return self.module.load(self.function, patience=patience)[0]


def class_of(reference: Pointer) -> Pointer:
    return reference.pointer_at(abi.PyObject.TYPE)


def tuple_item(sequence: Pointer, position: Index) -> Pointer:
    return (sequence + abi.PyObject.ITEMS).pointer_at(position * 8)


def list_item(sequence: Pointer, position: Index) -> Pointer:
    return sequence.pointer_at(abi.PyObject.ITEMS).pointer_at(position * 8)


def length_of(sequence: Pointer) -> Reg:
    """The length of a tuple or a list."""
    return sequence.number_at(abi.PyObject.LENGTH)


def helper(returns: DType | type[Pointer] | None) -> Callable[[Build], Build]:
    """Compile a function of a `Runtime` once, and emit calls to it wherever it is used.

    Registers and pointers become its parameters. Other arguments are compiled in, so each
    combination of them gets a function of its own. The process keeps that for all modules, unless
    the arguments could hold something of the user's.
    """
    if returns is None or isinstance(returns, type):
        result_type = POINTER if returns else VOID
    else:
        result_type = emit.llvm_type(returns)

    def decorate(build: Build) -> Build:
        @functools.wraps(build)
        def call(rt: Runtime, *arguments: Any) -> Reg | Pointer | None:
            function, table = _callee(rt, build, result_type, arguments)
            value = rt.call_typed(function.name, result_type, table, *filter(_is_passed, arguments))
            if returns is None or isinstance(returns, type):
                return Pointer(rt, value) if returns else None
            return Reg(rt, value, returns)

        return cast(Build, call)

    return decorate


def _is_passed(argument: object) -> bool:
    return isinstance(argument, Reg | Pointer)


def _callee(
    rt: Runtime, build: Callable[..., Any], returns: ir.Type, arguments: Sequence[Any]
) -> tuple[ir.Function, Pointer]:
    """The helper as this module knows it, and the table that it takes."""
    kinds = ((type(a), a.dtype) if _is_passed(a) else a for a in arguments)
    key: tuple[object, ...] = build, *kinds
    is_own = not all(isinstance(argument, Reg | Pointer | Array) for argument in arguments)

    def declare(module: LlvmModule) -> ir.Function:
        name = module.get_unique_name(f"helper.{build.__name__.lstrip('_')}")
        types = [POINTER, *(a.ir.type for a in filter(_is_passed, arguments))]
        module.helpers[key] = emit.new_function(module, name, returns, types, is_internal=is_own)
        return module.helpers[key]

    if is_own or key not in _shared_helpers:
        home = rt.module if is_own else rt.module.library()
        if key not in home.helpers:
            (function := declare(home)).attributes.add("noinline")
            inner, params = Runtime(function), iter(function.args[1:])
            given = [
                type(a)(inner, next(params), a.dtype) if _is_passed(a) else a for a in arguments
            ]
            inner.give(build(inner, *given))
    function = rt.module.helpers.get(key) or declare(rt.module)
    # A declaration holds the place of its helper's table, until that is loaded.
    return function, rt.object(function) if function.is_declaration else rt.table


def keep(rt: Runtime, slot: Pointer, reference: Pointer) -> Pointer:
    """Give a counted reference, or null, to `slot`, and release what was there."""
    former = slot.load_pointer()
    slot.store_pointer(reference)
    with rt.when(~former.is_null):
        rt.release(former)
    return reference


@helper(None)
def put(rt: Runtime, slot: Pointer, reference: Pointer) -> None:
    """`keep`, out of line."""
    keep(rt, slot, reference)


@helper(None)
def clear(rt: Runtime, slots: Pointer, count: Reg) -> None:
    with rt.range(0, count) as i:
        slot = slots.view(I64) + i
        with rt.when(~(reference := slot.load_pointer()).is_null):
            slot.store_pointer(rt.null())
            rt.release(reference)


def take_error(rt: Runtime, error_slot: Pointer) -> None:
    """Move the exception that is set to an empty slot."""
    cls, traceback = rt.stack(I64, 1), rt.stack(I64, 1)
    rt.run("PyErr_Fetch", cls, error_slot, traceback)
    rt.run("PyErr_NormalizeException", cls, error_slot, traceback)
    with rt.when(~traceback.load_pointer().is_null):
        rt.number("PyException_SetTraceback", error_slot.load_pointer(), traceback.load_pointer())
    rt.release(cls.load_pointer())
    rt.release(traceback.load_pointer())


catch = helper(None)(take_error)
"""`take_error`, out of line."""
