"""The typed graph of one call, ending in its scalar result and the values that `wrt` names."""

from __future__ import annotations

import inspect
from collections.abc import Mapping, Sequence
from types import FunctionType
from typing import Any, NoReturn, TypeVar

from recursive.annotations.declared import describe as describe_object
from recursive.annotations.lazy_dataclasses import dataclass
from recursive.annotations.types import DYNAMIC, INT, Array, Instance, Scalar
from recursive.annotations.values import type_of
from recursive.core.autodiff.ops import RESULT
from recursive.core.autodiff.runtime.contents import has_parameters
from recursive.core.autodiff.target import GradientTarget
from recursive.core.base.function import Function
from recursive.core.base.profile import Profile
from recursive.core.frontend.source import place_of
from recursive.core.ir import Effect, Graph, Node, Op, Span, Value
from recursive.core.library import shipped_numpy as np
from recursive.core.objects.directives import Marked
from recursive.core.objects.gradients import (
    CUT_GRADIENTS,
    STANDS_FOR,
    GuardFor,
    ParameterGuard,
    PathStep,
    Positions,
    as_written,
)
from recursive.core.ops import control, objects
from recursive.core.passes.legalise.driver import specialise_for
from recursive.core.rules.numpy.operands import as_operand, cast
from recursive.core.specialise import calls, dicts, sequences
from recursive.core.specialise.boxing import Boxer
from recursive.core.specialise.context import Context
from recursive.core.specialise.findings import GraphBreak
from recursive.core.specialise.loading import is_plain_tuple, peek
from recursive.core.specialise.symbols import (
    Known,
    Record,
    Symbol,
    array_type,
    describe,
    is_array,
    scalar_type,
    tuple_of,
)
from recursive.core.support.errors import GradientError
from recursive.core.support.remedies import Remedy

T = TypeVar("T")
_CALL_AND_FINISH = Op("call_and_finish", Effect.JUMPS)
_FLOAT64 = np.dtype(np.float64)


@dataclass(frozen=True)
class GradientRequest:
    function: FunctionType
    wrt: Positions
    positional: int
    keywords: tuple[str, ...]
    """Of the arguments after the positional ones."""
    arithmetic_may_raise: bool = False
    """Then no arithmetic is dropped, and attributes are stored as soon as they are assigned."""

    def split(self, arguments: Sequence[T]) -> tuple[Sequence[T], dict[str, T]]:
        """Into the positional and the named ones."""
        named = zip(self.keywords, arguments[self.positional :], strict=True)
        return arguments[: self.positional], dict(named)


@dataclass(frozen=True)
class Branch:
    """A container in the gradient. Its other parts are None, and positions among the leaves."""

    cls: type
    parts: Mapping[Any, Tree]


Tree = Branch | int | None


class Capture(GradientTarget):
    """Specialises one call for its gradient. `graph` is None if the call can only raise."""

    def __init__(
        self,
        function: Function,
        request: GradientRequest,
        arguments: Sequence[object],
        profile: Profile,
        guard_for: GuardFor,
    ) -> None:
        super().__init__(request.arithmetic_may_raise)
        self.request, self._function, self._guard_for = request, function, guard_for
        self.positions = request.wrt if isinstance(request.wrt, tuple) else (request.wrt,)
        self.names = self._name_arguments()
        self.arguments = [
            _own_containers(it) if position in self.positions else it
            for position, it in enumerate(arguments)
        ]
        self.is_exact = not profile.trusts_examples
        """Whether it guesses nothing from earlier calls or from examples."""
        self.tree: Tree = None
        self.models: list[int] = []
        """The positions of the arguments whose parameters are in `wrt`."""
        self.parameters: dict[int, tuple[str, object]] = {}
        """The name and array of each leaf that is a parameter, by its position."""
        self.examples: dict[Value, Sequence[Any]] = {}
        """What each object that is loaded at run time was expected to be."""
        self.cut_lines: set[tuple[str, int]] = set()
        """The files and lines at which a trace that is called has made a constant of a float."""
        result = specialise_for(self, function, self._outer_graph(), self.arguments, profile)
        if result.graph_breaks and not result.only_raises:
            raise _refusal(result.graph_breaks[0], STANDS_FOR in vars(request.function))
        self.graph = result.graph if result.returns else None

    def _name_arguments(self) -> list[str]:
        declared = self._function.graph.signature.parameters.values()
        names = [it.name for it in declared if it.kind < inspect.Parameter.VAR_POSITIONAL]
        names += [f"argument_{position}" for position in range(len(names), self.request.positional)]
        return [*names[: self.request.positional], *self.request.keywords]

    def is_own_variable(self, position: int) -> bool:
        """Whether this argument stays fixed as the parameters vary, even if it is one of them.

        An array that is a default belongs to the function instead, as a global does.
        """
        declared = inspect.signature(as_written(self.request.function)).parameters
        default = getattr(declared.get(self.names[position]), "default", None)
        return position in self.positions or not isinstance(default, np.ndarray)

    def _outer_graph(self) -> Graph:
        inner = self._function.graph
        graph = Graph(inner.name, inner.qualified_name, inner.span)
        params = [graph.body.add_param(variable=name) for name in self.names]
        result = graph.body.append(Node(_CALL_AND_FINISH, params, inner.span)).add_result()
        graph.body.append(Node(control.RETURN, [result], inner.span))  # for a call that is resumed
        return graph

    def visit(self, cx: Context, node: Node, *inputs: Symbol) -> Sequence[Symbol]:
        if node.op is _CALL_AND_FINISH:
            self._call_and_finish(cx, inputs)
        return super().visit(cx, node, *inputs)

    def _call_and_finish(self, cx: Context, given: Sequence[Symbol]) -> NoReturn:
        cx.loader.sees_through_marks = True
        self._leaves: list[Value] = []
        self._containers: list[tuple[str, Record]] = []
        symbols, trees, count = list(given), {}, self.request.positional
        for position in dict.fromkeys(self.positions):
            if not 0 <= position < count:
                self._refuse(
                    f"`wrt` names argument {position}, but the call has {count} by position"
                )
            example, name = self.arguments[position], self.names[position]
            if guard := self._guard_for(example):
                trees[position] = self._open_model(cx, position, guard)
            else:
                symbols[position], trees[position] = self._open(cx, given[position], example, name)
        parts = {index: trees[position] for index, position in enumerate(self.positions)}
        self.tree = Branch(tuple, parts) if isinstance(self.request.wrt, tuple) else parts[0]
        before = cx.heap.state

        result = calls.call(cx, Known(self.request.function), *self.request.split(symbols))
        self.cut_lines = {
            (place_of(fn).source.path, line)
            for fn in cx.called
            if isinstance(fn, FunctionType)
            for _, line in vars(fn).get(CUT_GRADIENTS, ())
        }
        for name, container in self._containers:
            if cx.heap.state[container] != before[container]:
                self._refuse(f"`{name}` is in `wrt`, so the function may not change what it holds")
        self._is_real = False
        (number,) = cx.for_each_member([result], lambda: [self._as_number(cx, cx.member(result))])
        if not (self._is_real or cx.flow.graph_breaks):
            self._refuse_result(result)
        boxer = Boxer(cx.ir, cx.heap)
        boxer.write_back()
        cx.ir.node(RESULT, [boxer.box(result), cx.ir.value(number), *self._leaves])
        self.examples = cx.loader.examples
        cx.flow.jump(cx.frame.returned)

    def _open(self, cx: Context, symbol: Symbol, example: Any, name: str) -> tuple[Symbol, Tree]:
        """A container is made anew, so that the code can only get at its items as these values."""
        example = np.asarray(example) if isinstance(example, Marked) else example
        cls, found = type(example), type_of(example)
        if example is None:
            return symbol, None
        if isinstance(found, Array | Scalar) and found.dtype.kind == "f":
            self._leaves.append(cx.ir.value(symbol))
            return symbol, len(self._leaves) - 1
        if cls is dict:
            items = {key: dicts.lookup(cx, symbol, Known(key)) for key in example}
            dicts.keys(cx, symbol)
        elif cls is list or is_plain_tuple(cls):
            items = dict(enumerate(sequences.items(cx, symbol)))
        elif isinstance(found, Array | Scalar):
            message = f"`{name}` is in `wrt`, but is {describe_object(example)}, not floating-point"
            self._refuse(message, "pass it as floats, or leave it out of `wrt`")
        else:
            message = f"`{name}` is in `wrt`, but {describe_object(example)} has no gradient"
            self._refuse(message, "pass real floats, or a scripted module that has `Parameter`s")
        opened = {k: self._open(cx, it, example[k], f"{name}[{k!r}]") for k, it in items.items()}
        tree = Branch(cls, {key: part for key, (_, part) in opened.items()})
        if cls is dict:
            made: Symbol = dicts.new_dict(cx, [(Known(k), it) for k, (it, _) in opened.items()])
        elif cls is list:
            made = sequences.new_list(cx, [item for item, _ in opened.values()])
        else:
            made = tuple_of([item for item, _ in opened.values()], cls)
        if isinstance(made, Record):
            self._containers.append((name, made))
        elif isinstance(made, Value):
            self._refuse(f"`{name}` is in `wrt`, so the function may not change or store it")
        return made, tree

    def _open_model(self, cx: Context, position: int, guard: ParameterGuard) -> Tree:
        ir, parts = cx.ir, dict[str, Tree]()
        self.models.append(position)
        with ir.at_entry():
            model = [ir.pointer(guard), ir.prologue.params[position]]
            holds = ir.call_builtin(has_parameters, *model)
            ir.guard(ir.is_object(holds, True))
        for name, steps in guard.parameters:
            pointer, example = ir.prologue.params[position], self.arguments[position]
            with ir.at_entry():
                for step in steps:
                    pointer, example = _follow(cx, pointer, example, step)
                pointer, array = cx.loader.unmarked(pointer, example)
                found = type_of(array)
                if not (isinstance(found, Array) and found.dtype.kind == "f"):
                    self._refuse(
                        f"the parameter `{name}` is {describe_object(example)}, not floats"
                    )
                self._leaves.append(ir.emit(objects.UNBOX, [pointer, ir.miss], found))
            parts[name] = leaf = len(self._leaves) - 1
            self.parameters[leaf] = name, example
        return Branch(dict, parts)

    def _as_number(self, cx: Context, result: Symbol) -> Symbol:
        if not (scalar_type(result) or (is_array(result) and not array_type(result).rank)):
            self._refuse_result(result)
        type = scalar_type(number := as_operand(cx, result))
        self._is_real |= type is not None and type.dtype.kind == "f"
        return cast(cx, number, _FLOAT64)

    def _refuse_result(self, result: Symbol) -> NoReturn:
        graph = self._function.graph
        returns = [node.span for node in graph.body.walk() if node.op is control.RETURN]
        message = f"`{graph.qualified_name}` returns {describe(result)}, not one real number"
        hint = "a gradient is of a scalar, such as the sum or the mean of an array"
        self._refuse(message, hint, returns[-1] if len(returns) == 1 else None)

    def _refuse(self, message: str, hint: str | None = None, span: Span | None = None) -> NoReturn:
        raise GradientError(span or self._function.graph.span, message, hint)


def _follow(cx: Context, pointer: Value, example: Any, step: PathStep) -> tuple[Value, Any]:
    ir, key = cx.ir, step.key
    cls = type(example)
    owner = ir.emit(objects.UNBOX, [pointer, ir.miss], Instance(cls))
    if step.is_attribute:
        return ir.load_attribute(owner, str(key)), peek(example, str(key))
    if isinstance(example, dict):
        return ir.lookup(owner, key), dict.get(example, key)
    assert isinstance(key, int)
    ir.guard(ir.equal(ir.emit(objects.LENGTH, [owner], INT), len(example)))
    return ir.emit(objects.LOAD_ITEM, [owner, key], DYNAMIC), example[key]


def _own_containers(value: Any) -> Any:
    """A copy in which no list or dict is another's, so that each place gets its own gradient."""
    cls = type(value)
    if cls is dict:
        return {key: _own_containers(item) for key, item in value.items()}
    if cls is list or is_plain_tuple(cls):
        items = [_own_containers(item) for item in value]
        return items if cls is list else tuple.__new__(cls, items)
    return value


def _refusal(graph_break: GraphBreak, is_late_bound: bool) -> GradientError:
    message = f"this cannot be differentiated: {graph_break.reason}"
    hint = "if it does not depend on `wrt`, do it outside the function and pass in the result"
    if graph_break.remedy is Remedy.TEST_IN_CODE:
        hint = graph_break.remedy.value
    generated = 3 if is_late_bound else 1  # the calls of, and from, code that is ours
    error = GradientError(graph_break.span, message, hint, graph_break.calls[:-generated])
    error.remedy = graph_break.remedy
    return error
