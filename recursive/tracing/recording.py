"""Runs each operation on real values, writes it on the tape, and hands back tracers."""

from __future__ import annotations

import contextlib
import threading
import weakref
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any, NoReturn, Unpack

import numpy as np

from recursive.core.ir import Attributes, Node, Op, Span, Value
from recursive.core.objects.arrays import is_same_array, owner_of
from recursive.core.ops import python
from recursive.core.support.errors import CompileError
from recursive.tracing import contents, effects
from recursive.tracing.calls import EffectError, unprofiled
from recursive.tracing.effects import Effects
from recursive.tracing.error_blocks import ErrorHandling
from recursive.tracing.guards import Guards
from recursive.tracing.identity import Identities, IdentityTests
from recursive.tracing.locations import Locator
from recursive.tracing.snapshot import Snapshot
from recursive.tracing.spelling import Speller
from recursive.tracing.tape import Tape
from recursive.tracing.tracers import ARRAYS, NUMBERS, Operands, Tracer, make_tracer

_DIVISIONS = frozenset(
    op
    for op in (*python.BINARY.values(), *python.AUGMENTED.values())
    if op.symbol.rstrip("=") in ("/", "//", "%")
)
_ONLY_THAT = "and the trace holds only for data that takes the same one"
_PLAIN_STORE = (
    "a traced value is stored in an array that the trace does not follow",
    "make that array with a function such as `np.zeros`, and import NumPy outside any function",
)


class Recording:
    """`suspend` shows the real objects to a callee that is not traced, given its arguments.

    `catch_up` records the assignments that the code has made since the last operation.
    """

    def __init__(
        self,
        locator: Locator,
        names: Iterable[str],
        compared: IdentityTests,
        suspend: Callable[[Sequence[Any]], contextlib.AbstractContextManager[None]],
        catch_up: Callable[[], None],
    ) -> None:
        self.suspend, self._catch_up = suspend, catch_up
        self.locator, self.snapshot, self.tape = locator, Snapshot(), Tape(locator.for_node)
        self.speller = Speller(self.tape, names, self.refuse)
        self.guards = Guards(self.tape, self.speller, locator.innermost)
        self.identities = Identities(self, compared)
        self.error_handling: dict[Node, ErrorHandling] = {}
        self.warnings: dict[str, tuple[Span, str]] = {}
        self.failure: CompileError | None = None
        """The first refusal, which the traced code may have caught."""
        self.data: list[weakref.ref[Tracer]] = []
        self.float_arguments: set[Value] = set()
        self.marked: set[Value] = set()
        """The parameters and buffers."""
        self.cut_gradients: list[tuple[set[Value], int]] = []
        """For each float that became a constant, what it was computed from, and its line."""
        self._writes: list[Node] = []
        self.unrecorded: str | None = None
        """An assignment that the trace does not hold yet, and that an error would so lose."""
        self.writes_arrays = self.calls_compiled_code = False
        self._thread: int | None = threading.get_ident()
        self._is_busy = False
        self._overwritten: dict[int, object] = {}
        """The memory that data was written to."""
        self._errors: dict[str, object] = {**np.geterr()}

    @property
    def is_listening(self) -> bool:
        """Whether operations are being recorded. If not, tracers act as their values."""
        return not self._is_busy and self._thread == threading.get_ident()

    @contextlib.contextmanager
    def paused(self) -> Iterator[None]:
        was_busy, self._is_busy = self._is_busy, True
        try:
            yield
        finally:
            self._is_busy = was_busy

    def stop(self) -> None:
        self._thread = None
        del self.suspend, self._catch_up  # which lead to all the state
        self._overwritten.clear()
        self.identities.close()

    def forget(self) -> None:
        """A tracer that has escaped keeps us alive, but need not keep the copies of the state."""
        self.snapshot = Snapshot()

    def tracer(self, value: Any, node: Value, is_data: bool) -> Tracer:
        tracer = make_tracer(self, value, node, is_data)
        if is_data:
            self.data.append(weakref.ref(tracer))
        return tracer

    def refuse(self, message: str, hint: str | None = None) -> NoReturn:
        error = CompileError(self.locator.innermost(), message, hint)
        self.failure = self.failure or error
        raise error

    def refuse_effect(self, what: str, span: Span | None = None) -> NoReturn:
        hint = "move it out of the traced code, or use `script`"
        error = EffectError(span or self.locator.innermost(), f"a trace cannot repeat {what}", hint)
        self.failure = self.failure or error
        raise error

    def warn(self, message: str) -> None:
        """Warnings wait for the end, so that no `except` in the traced code can catch one."""
        span = self.locator.innermost()
        self.warnings.setdefault(f"{span}: {message}", (span, message))

    # Operations

    def operate(
        self, op: Op, perform: Callable[..., Any], *operands: Any, **attrs: Unpack[Attributes]
    ) -> Any:
        return self._record(op, attrs, perform, operands, effects.of_operation(op, operands, attrs))

    def call(self, callee: Any, /, *args: Any, **kwargs: Any) -> Any:
        return self.call_method(callee, "", *args, **kwargs)

    def call_method(self, owner: Any, name: str, /, *args: Any, **kwargs: Any) -> Any:
        """With an empty name, `owner` itself is called."""
        keywords = (*[None] * len(args), *kwargs)
        operands = (*args, *kwargs.values())
        with self.paused():  # it may run Python, which is none of the user's
            known = effects.of_call(owner, name, operands, keywords)
        if known.fixes_sizes:
            operands = (self._fixed_sizes(operands[0]), *operands[1:])

        def perform(it: Any, *values: Any) -> Any:
            named = dict(zip(kwargs, values[len(args) :], strict=True))
            return (getattr(it, name) if name else it)(*values[: len(args)], **named)

        attrs = Attributes(keywords=keywords)
        return self._record(python.CALL, attrs, perform, (owner, *operands), known, name)

    @unprofiled
    def _record(
        self,
        op: Op,
        attrs: Attributes,
        perform: Callable[..., Any],
        operands: Sequence[Any],
        known: Effects,
        method: str = "",
    ) -> Any:
        found = Operands(self.speller.known if known.is_opaque else ())
        values = list(map(found.unwrap, operands))
        if not self.is_listening:
            self._note_unheard(found.tracers)
            return perform(*values)
        self._catch_up()
        is_data = known.is_random or known.is_opaque or any(map(self._is_data, found.tracers))
        self._note_writes(known, is_data)
        try:
            with contextlib.ExitStack() as stack:
                if known.is_opaque:
                    stack.enter_context(self.suspend([values[0], *found.holders]))
                result = self._perform(perform, values, found)
        except Exception as error:
            if isinstance(error, AttributeError) and found.tracers and not known.is_opaque:
                self.fix_class(found.tracers[0])  # which decides what members it has
            elif found.tracers and not self.failure and self.locator.is_catching():
                self._fixed(op, self._inputs(operands, known, method), attrs, type(error))
                self.warn(f"a caught `{type(error).__name__}` decided a branch, {_ONLY_THAT}")
            raise
        if not (found.tracers or known.is_random or known.written or _holds_array(result)):
            return result
        spelled = self._inputs(operands, known, method)
        is_data = is_data and not (known.is_metadata and _is_setting(result))
        reads_nothing = known.is_metadata or all(_is_setting(it._value) for it in found.tracers)
        may_float = reads_nothing and _is_setting(result) and not (is_data or known.is_opaque)
        may_raise = op in _DIVISIONS and issubclass(type(operands[1]), Tracer)
        may_float &= not (may_raise and (self.guards.undo or self.guards.has_effect))
        if may_float and (known.is_metadata or self._handling() == ErrorHandling()):
            value = self.tape.shared(op, spelled, **attrs)
            self.tape.fallible += [value] * may_raise
            return self.identities.result(self._wrap(result, value, False), [], None)
        node = self._fixed(op, spelled, attrs)
        self._writes += [node] * bool(known.written)
        if not node.results or (result is None and not known.is_opaque and op is python.CALL):
            return None
        made = self._wrap(result, node.result, is_data)
        return self.identities.result(made, found.tracers, None if known.is_opaque else known.name)

    def _inputs(self, operands: Sequence[Any], known: Effects, method: str) -> list[Value]:
        built: dict[int, Value | None] | None = {} if known.is_opaque else None
        first, *rest = [self.speller.spell(operand, built) for operand in operands]
        return [self.speller.attribute(first, method) if method else first, *rest]

    def _fixed(
        self, op: Op, inputs: list[Value], attrs: Attributes, raised: type[Exception] | None = None
    ) -> Node:
        node = self.tape.fixed(op, inputs, **attrs)
        if op not in (python.SETATTR, python.SETITEM):
            node.add_result()
        self.error_handling[node] = handling = self._handling(raised)
        if handling.is_caught:
            self.guards.has_effect |= bool(self.guards.undo)  # which this guard does not run
            self.guards.add_later(handling.message)
        return node

    def _handling(self, raised: type[Exception] | None = None) -> ErrorHandling:
        with self.paused():
            modes = {kind: str(it) for kind, it in np.geterr().items() if it != self._errors[kind]}
        if not {"call", "log"}.isdisjoint(modes.values()):
            self.refuse_effect("the callback of an `np.errstate`")
        if self.locator.is_catching():
            outcome = f"this raises `{raised.__name__}`" if raised else "this `try` catches nothing"
        elif self.unrecorded:
            outcome = f"nothing fails before it can assign `{self.unrecorded}`"
        else:
            return ErrorHandling(tuple(modes.items()))
        message = self.guards.message(f"that {outcome}")
        return ErrorHandling(tuple(modes.items()), True, raised, message)

    def check_error_state(self) -> None:
        if np.geterr() != self._errors:
            np.seterr(**self._errors)  # type: ignore[arg-type]
            self.refuse_effect("a lasting change by `np.seterr`")

    def _perform(self, perform: Callable[..., Any], values: list[Any], found: Operands) -> Any:
        arrays = [(array, array.copy()) for array in found.plain_arrays]
        holders = [(holder, contents.of(holder)) for holder in found.holders]
        with self.paused():
            result = perform(*values)
        if not all(is_same_array(*pair) for pair in arrays):
            self.refuse(*_PLAIN_STORE)
        if not all(contents.are_same(contents.of(holder), held) for holder, held in holders):
            self.refuse("this call changes a container or an object, which cannot be traced")
        return result

    def _note_writes(self, known: Effects, is_data: bool) -> None:
        written = Operands()
        written.unwrap(tuple(known.written))
        if written.plain_arrays and is_data and known.is_sure:
            self.refuse(*_PLAIN_STORE)
        arrays = [it._value for it in written.tracers if isinstance(it._value, np.ndarray)]
        if is_data:
            self._overwritten.update((id(owner), owner) for owner in map(owner_of, arrays))
        writes_arrays = known.is_opaque or any(map(self.snapshot.holds_memory, arrays))
        self.writes_arrays |= writes_arrays
        self.calls_compiled_code |= known.is_opaque
        self.guards.has_effect |= writes_arrays or known.is_random

    def _note_unheard(self, tracers: list[Tracer]) -> None:
        """Refuse an unrecorded use of traced data. Any code may use the tracers of globals."""
        if self._thread is not None and any(tracer._is_data for tracer in tracers):
            where = "a library's callback" if self._is_busy else "another thread"
            message = f"a traced value is used in {where}, where nothing is recorded"
            self.failure = self.failure or CompileError(self.locator.innermost(), message)

    def _wrap(self, result: Any, node: Value, is_data: bool) -> Any:
        cls = type(result)
        if result is None or issubclass(cls, (str, bytes, type)) or (cls is bool and not is_data):
            if is_data and result is not None:
                return self.force(self.tracer(result, node, True), f"giving a `{cls.__name__}`")
            (self.guards.truth if cls is bool else self.guards.equal)(node, result)
            return result
        if _is_setting(result) and not (is_data and issubclass(cls, tuple)):
            return self.tracer(result, node, is_data)
        if cls is dict:
            self.guards.gives(list, node, list(result))
            keys = map(self.speller.spell, result)
            nodes = [self.tape.fixed(python.GETITEM, [node, key]).add_result() for key in keys]
            return dict(zip(result, self._wrap_all(result.values(), nodes, is_data), strict=True))
        if cls is list or issubclass(cls, tuple):
            self.guards.gives(len, node, len(result))
            unpack = self.tape.fixed(python.UNPACK, [node], star=None) if result else None
            nodes = [unpack.add_result() for _ in result] if unpack else []
            items = self._wrap_all(result, nodes, is_data)
            return tuple.__new__(cls, items) if issubclass(cls, tuple) else items
        return self.tracer(result, node, is_data)

    def _wrap_all(self, results: Iterable[Any], nodes: list[Value], is_data: bool) -> list[Any]:
        return [self._wrap(*pair, is_data) for pair in zip(results, nodes, strict=True)]

    # Values that Python needs

    def force(self, tracer: Tracer, how: str, is_copied: bool = False) -> Any:
        """The value, which becomes a guarded constant of the trace."""
        value = tracer._value
        if not self.is_listening:
            self._note_unheard([tracer])
        elif isinstance(value, (*ARRAYS, *NUMBERS, np.dtype, np.flatiter, tuple, str, bytes, type)):
            if self._is_data(tracer):
                if is_copied and self.locator.is_storing():
                    self.refuse(*_PLAIN_STORE)
                self.warn(f"{how} takes a value out of the trace, which holds only for that value")
            elif is_copied and self.tape.depends(tracer._node, self.float_arguments):
                self.warn(f"{how} makes a guarded constant of an argument, which has no gradient")
            self.guards.equal(tracer._node, value[:] if type(value) is np.flatiter else value)
        return value

    def cut_gradient(self, tracer: Tracer) -> None:
        """Note that the code goes on computing with the plain value of `tracer`."""
        value = tracer._value
        is_float = isinstance(value, (*ARRAYS, *NUMBERS)) and np.asarray(value).dtype.kind in "fc"
        if is_float and self.is_listening:
            sources = self.tape.sources(tracer._node, self._writes if self._is_data(tracer) else ())
            self.cut_gradients.append((sources, self.locator.for_node().line))

    def branch(self, tracer: Tracer) -> bool:
        truth = bool(tracer._value)
        if not self.is_listening:
            self._note_unheard([tracer])
            return truth
        if self._is_data(tracer) and isinstance(tracer._value, (*ARRAYS, *NUMBERS)):
            self.warn(f"data decided a branch, {_ONLY_THAT}")
        self.guards.truth(tracer._node, truth, isinstance(tracer._value, np.ndarray))
        return truth

    def length(self, tracer: Tracer) -> int:
        length = len(tracer._value)
        if self.is_listening:
            self.guards.gives(len, tracer._node, length)
        return length

    def fix_class(self, tracer: Tracer) -> None:
        """Guard a tracer's class, for `isinstance`. A size is an `int` whatever its value."""
        value = tracer._value
        if self.is_listening and isinstance(value, (*ARRAYS, *NUMBERS)):
            self.guards.instance(
                tracer._node, np.ndarray if isinstance(value, np.ndarray) else type(value)
            )

    def _fixed_sizes(self, shape: Any) -> Any:
        if issubclass(type(shape), Tracer):
            return self.force(shape, "using it as a size")
        return type(shape)(map(self._fixed_sizes, shape)) if type(shape) in (list, tuple) else shape

    def _is_data(self, tracer: Tracer) -> bool:
        value = tracer._value
        is_array = isinstance(value, np.ndarray)
        return tracer._is_data or (is_array and id(owner_of(value)) in self._overwritten)


def _is_setting(value: object) -> bool:
    """Whether it is a number, a dtype or a shape, which nothing can change."""
    if type(value) is tuple:
        return all(isinstance(item, (int, np.integer)) for item in value)
    return isinstance(value, (*NUMBERS, np.number, np.bool_, np.dtype))


def _holds_array(result: object) -> bool:
    items = result if isinstance(result, (list, tuple)) else [result]
    return any(isinstance(item, np.ndarray) for item in items)
