"""Writes a generic graph as one would write Python: expressions, and variables that are assigned.

The result is a draft, which the frontend's own last stage puts in SSA form.
"""

from __future__ import annotations

import builtins
import inspect
import keyword
import re
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from typing import Any, Unpack

import numpy as np

from recursive.core.frontend import scopes
from recursive.core.frontend.ssa import convert_to_ssa
from recursive.core.ir import Attributes, Block, Graph, Node, Op, Span, Value
from recursive.core.ops import control, python

_GAP = Op("gap")
"""Its block is filled in later, and then takes its place."""
_DISCARD = Op("discard")
"""Marks the end of an expression that is run for its effect, and leaves no node."""
_LITERALS = (bool, int, float, str, type(None), type(...))


def _operator(
    symbol: str, is_reflected: bool = False
) -> Callable[[Expression, object], Expression]:
    op = (python.BINARY | python.COMPARISONS)[symbol]

    def method(self: Expression, other: object) -> Any:
        if symbol in ("*", "@") and isinstance(other, Expression) and other.has_priority:
            return NotImplemented
        return apply(op, *(self, other)[:: -1 if is_reflected else 1])

    return method


def _unary(symbol: str) -> Callable[[Expression], Expression]:
    return lambda operand: apply(python.UNARY[symbol], operand)


class Expression:
    """An expression. Nothing is emitted until a statement uses it, and then at each use."""

    has_priority = False
    """Whether it makes the products in which it is the right operand, too."""

    def __init__(self, emit: Callable[[DerivativeWriter], Value], is_new: bool = False) -> None:
        self._emit = emit
        self.is_new = is_new
        """Whether it surely gives an array that nothing else refers to."""

    __add__, __radd__ = _operator("+"), _operator("+", True)
    __sub__, __rsub__ = _operator("-"), _operator("-", True)
    __mul__, __rmul__ = _operator("*"), _operator("*", True)
    __truediv__, __rtruediv__ = _operator("/"), _operator("/", True)
    __matmul__, __and__, __or__ = _operator("@"), _operator("&"), _operator("|")
    __pow__, __rpow__ = _operator("**"), _operator("**", True)
    __floordiv__, __rfloordiv__ = _operator("//"), _operator("//", True)
    __mod__, __rmod__, __xor__ = _operator("%"), _operator("%", True), _operator("^")
    __lt__, __gt__, __le__, __ge__ = (_operator(symbol) for symbol in ("<", ">", "<=", ">="))
    __neg__, __pos__, __invert__ = _unary("-"), _unary("+"), _unary("~")

    __hash__ = object.__hash__

    def __eq__(self, other: object) -> Any:
        return other is not None and apply(python.COMPARISONS["=="], self, other)

    def __ne__(self, other: object) -> Any:
        return other is None or apply(python.COMPARISONS["!="], self, other)

    def __abs__(self) -> Expression:
        return call(abs, self)

    def __getattr__(self, name: str) -> Expression:
        if name.startswith("_"):
            raise AttributeError(name)
        return apply(python.GETATTR, self, name=name)

    def sum(self, *args: object, **kwargs: object) -> Expression:
        return Expression(call(self.__getattr__("sum"), *args, **kwargs)._emit, is_new=True)

    def __getitem__(self, key: object) -> Expression:
        return apply(python.GETITEM, self, _bare(key))

    def __call__(self, *args: object, **kwargs: object) -> Expression:
        return call(self, *args, **kwargs)

    __iter__ = None


def _bare(key: object) -> object:
    return key[0] if type(key) is tuple and len(key) == 1 else key


def apply(op: Op, *operands: object, **attrs: Unpack[Attributes]) -> Expression:
    def emit(code: DerivativeWriter) -> Value:
        return code.node(op, *operands, **attrs).add_result()

    return Expression(emit, is_new=isinstance(op, python.Operator))


def call(callee: object, /, *args: object, **kwargs: object) -> Expression:
    keywords = (*[None] * len(args), *kwargs)
    return apply(python.CALL, callee, *args, *kwargs.values(), keywords=keywords)


def reference(thing: object) -> Expression:
    """That very object, even if it is a tuple or a slice."""
    return Expression(lambda code: code.value(Assignable(code.global_name(thing))))


class Assignable(Expression):
    """A variable of the derivative."""

    def __init__(self, name: str) -> None:
        super().__init__(lambda code: code.mention(scopes.LOAD, name).add_result())
        self._name = name


class DerivativeWriter:
    def __init__(self, name: str, qualified_name: str, span: Span, params: Sequence[str]) -> None:
        self._span = span
        self.namespace: dict[str, Any] = {"__name__": "<derivative>"}
        self._draft = draft = scopes.Draft(Graph(name, qualified_name, span), None)
        draft.scopes.append(scopes.Scope(draft))
        self._block = draft.graph.body
        self._pending: list[Node] = []
        self._globals: dict[int, str] = {}
        self._names = scopes.NameSupply(*keyword.kwlist)
        self.params = [self.variable(param) for param in params]
        for variable in draft.scopes[0].variables.values():
            draft.parameters[variable] = inspect.Parameter.POSITIONAL_OR_KEYWORD

    def stand_at(self, span: Span) -> None:
        """Set the place of later nodes, unless it is in another file: a function has only one."""
        if span.source.path == self._span.source.path:
            self._span = span

    def finish(self, result: object) -> Graph:
        self.statement(control.RETURN, result)
        _close_gaps(self._draft.graph.body)
        scopes.resolve_names([self._draft])
        convert_to_ssa(self._draft)
        return self._draft.graph

    # Names

    def _fresh(self, stem: str) -> str:
        return self._names.fresh(re.sub(r"\W|^(?=\d)|^_+", "_", stem, flags=re.ASCII) or "value")

    def variable(self, stem: str) -> Assignable:
        self._draft.scopes[0].declare(name := self._fresh(stem + "_" * hasattr(builtins, stem)))
        return Assignable(name)

    def global_name(self, thing: object) -> str:
        if id(thing) not in self._globals:
            is_named = callable(thing) and isinstance(getattr(thing, "__name__", None), str)
            stem = thing.__name__ if is_named else type(thing).__name__.lower()  # type: ignore[attr-defined]
            name = self._globals[id(thing)] = self._fresh("np" if thing is np else stem)
            self.namespace[name] = thing
        return self._globals[id(thing)]

    # Nodes

    def value(self, operand: object) -> Value:
        if isinstance(operand, Expression):
            return operand._emit(self)
        if type(operand) is tuple:
            return self.node(python.TUPLE, *operand).add_result()
        if type(operand) is slice:
            return self.node(python.SLICE, operand.start, operand.stop, operand.step).add_result()
        if type(operand) in _LITERALS:
            return self.node(control.CONSTANT, value=operand).add_result()
        return self.value(reference(operand))

    def node(self, op: Op, /, *operands: object, **attrs: Unpack[Attributes]) -> Node:
        node = Node(op, [self.value(operand) for operand in operands], self._span, attrs)
        self._pending.append(node)
        return node

    def statement(self, op: Op, /, *operands: object, **attrs: Unpack[Attributes]) -> Node:
        """Statements that its operands need come first, and not in the middle of it."""
        outer, self._pending = self._pending, []
        node = self.node(op, *operands, **attrs)
        for part in self._pending:
            self._block.append(part)
        self._pending = outer
        return node

    def mention(self, op: Op, name: str, *operands: object) -> Node:
        emit = self.statement if op is scopes.STORE else self.node
        node = emit(op, *operands, name=name, scope=self._draft.scopes[0])
        self._draft.mentions.append(node)
        return node

    # Statements

    def run(self, expression: Expression) -> None:
        self.statement(_DISCARD, expression)

    def assign(self, variable: Assignable, value: object) -> None:
        self.mention(scopes.STORE, variable._name, value)

    def let(self, stem: str, value: object) -> Assignable:
        self.assign(variable := self.variable(stem), value)
        return variable

    def set_item(self, container: object, key: object, value: object) -> None:
        self.statement(python.SETITEM, container, _bare(key), value)

    def add_into(self, array: Expression, value: object) -> None:
        self.assign(target := self.variable("part"), array)
        self.assign(target, apply(python.AUGMENTED["+="], target, value))

    # Blocks

    @contextmanager
    def inside(self, block: Block) -> Iterator[None]:
        outer, self._block = self._block, block
        yield
        self._block = outer

    def gap(self) -> Block:
        """A place here to which statements can be added later, `inside` it."""
        return self.statement(_GAP).add_block()

    def move_here(self, gap: Block) -> None:
        self.gap().replace_nodes(gap.replace_nodes([]))

    def branch(self, condition: object) -> list[AbstractContextManager[None]]:
        """The two arms of an `if`."""
        node = self.statement(control.IF, condition)
        return [self._ending(node.add_block(), control.END) for _ in range(2)]

    @contextmanager
    def for_each(self, variable: Assignable, iterable: Expression) -> Iterator[None]:
        loop = self.statement(control.FOR, iterable)
        with self._ending(body := loop.add_block(), control.CONTINUE, target=loop):
            item = body.add_param()
            self.assign(variable, Expression(lambda _: item))
            yield
        with self.inside(loop.add_block()):
            self.statement(control.END)

    @contextmanager
    def repeat_while(self, goes_on: object) -> Iterator[None]:
        """The test comes after the body."""
        loop = self.statement(control.LOOP)
        with self._ending(loop.add_block(), control.CONTINUE, target=loop):
            yield
            test = self.statement(control.IF, goes_on)
            with self.inside(test.add_block()):
                self.statement(control.END)
            with self.inside(test.add_block()):
                self.statement(control.BREAK, target=loop)

    @contextmanager
    def _ending(self, block: Block, jump: Op, **attrs: Unpack[Attributes]) -> Iterator[None]:
        with self.inside(block):
            yield
            self.statement(jump, **attrs)


def _close_gaps(block: Block) -> None:
    nodes = []
    for node in block.nodes:
        for inner in node.blocks:
            _close_gaps(inner)
        nodes += node.blocks[0].nodes if node.op is _GAP else [node] * (node.op is not _DISCARD)
    block.replace_nodes(nodes)
