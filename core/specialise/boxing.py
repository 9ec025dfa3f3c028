"""Turns symbols back into Python objects.

One walk serves two ends. For results and stores it emits nodes. For side exits, which are rare, it
records a recipe that Python follows, so they add little machine code.
"""

from __future__ import annotations

import abc
import operator
import sys
import types
from collections.abc import Callable, Iterator, Sequence
from functools import cached_property
from typing import Any, Generic, TypeVar

from recursive.annotations.types import DYNAMIC, Dynamic, Instance
from recursive.core.base.profile import Item
from recursive.core.ir import Value
from recursive.core.objects.array_subclasses import Subclassed
from recursive.core.ops import objects, python
from recursive.core.ops.python import UNBOUND
from recursive.core.specialise.builder import TypedBuilder
from recursive.core.specialise.heap import CONTENTS, Heap
from recursive.core.specialise.outcomes import Unsupported
from recursive.core.specialise.symbols import Built, Items, Known, Record, Symbol, is_missing
from recursive.core.support.deopt_recipes import FlatRecipe, RecipeStep, flatten, pack
from recursive.core.support.remedies import Remedy

Boxed = TypeVar("Boxed")
SPENT = Known(object())
"""The contents of an iterator that has been used."""
_READERS: dict[object, Callable[..., Any]] = {
    object.__setattr__: object.__getattribute__,
    operator.setitem: operator.getitem,
}
_MUTABLE = (list, dict, types.CellType, types.SimpleNamespace, object.__new__)


class _Materialiser(abc.ABC, Generic[Boxed]):
    """The walk that makes objects of symbols, as typed nodes or as the steps of a recipe."""

    def __init__(self, heap: Heap) -> None:
        self._heap = heap
        self.made: dict[Symbol, Boxed] = {}

    @abc.abstractmethod
    def _leaf(self, value: Value) -> Boxed: ...

    @abc.abstractmethod
    def _constant(self, value: object) -> Boxed: ...

    @abc.abstractmethod
    def _call(self, function: Callable[..., Any], *arguments: Boxed) -> Boxed: ...

    def _set_attribute(self, target: Boxed, name: str, value: Boxed) -> None:
        self._call(object.__setattr__, target, self._constant(name), value)

    @cached_property
    def _instances(self) -> Boxed:
        """A dict for `Subclassed`: after a merge, two symbols may stand for one array."""
        return self._call(dict)

    def box(self, symbol: Symbol) -> Boxed:
        if symbol not in self.made:
            # A cycle through its parts may have made it meanwhile.
            self.made.setdefault(symbol, self._build(symbol))
        return self.made[symbol]

    def write_back(self) -> None:
        """Bring the objects from outside up to date."""
        for record in self._heap.state:
            if record.pointer:
                self._fill(record, self.box(record))

    def _build(self, symbol: Symbol) -> Boxed:
        if isinstance(symbol, Value):
            return self._leaf(symbol)
        if isinstance(symbol, Known):
            if symbol is SPENT:
                raise Unsupported("an iterator is used again after a loop over it", Remedy.CONSUME)
            return self._constant(symbol.value)
        if symbol.pointer:
            return self._leaf(symbol.pointer)
        if isinstance(symbol, Built):
            maker, parts = symbol.maker, map(self.box, symbol.parts)
            if isinstance(maker, Subclassed):
                return self._call(maker, *parts, self._instances)
            if not isinstance(maker, Items) or maker.cls in (list, tuple):
                return self._call(maker, *parts)
            items = self._call(Items(tuple), *parts)
            return self._call(tuple.__new__, self._constant(maker.cls), items)
        if CONTENTS in self._heap.state[symbol]:
            return self._build(self._heap.read(symbol, CONTENTS))
        if symbol.cls is types.CellType:
            held = self._heap.read(symbol, "cell_contents")
            if isinstance(held, Value):  # it may turn out to be UNBOUND
                return self._call(_new_cell, self.box(held))
        if symbol.cls in (dict, types.CellType, types.SimpleNamespace):
            empty = self._call(symbol.cls)
        else:
            empty = self._call(object.__new__, self._constant(symbol.cls))
        self.made[symbol] = empty  # before its fields, which may lead back to it
        self._fill(symbol, empty)
        return empty

    def _fill(self, record: Record, target: Boxed) -> None:
        for field in self._heap.state[record]:
            value = self._heap.read(record, field)
            if isinstance(field, Item):
                self._call(operator.setitem, target, self._constant(field.key), self.box(value))
            elif not is_missing(value):
                self._set_attribute(target, field, self.box(value))


def _new_cell(value: object) -> types.CellType:
    return types.CellType() if value is UNBOUND else types.CellType(value)


class Boxer(_Materialiser[Value]):
    """Emits the nodes that make the objects."""

    def __init__(self, ir: TypedBuilder, heap: Heap) -> None:
        super().__init__(heap)
        self._ir = ir

    def _leaf(self, value: Value) -> Value:
        if isinstance(value.type, Instance | Dynamic):
            return value
        if value.node and value.node.op is objects.UNBOX:
            return value.node.inputs[0]
        return self._ir.emit(objects.BOX, [value], DYNAMIC)

    def _constant(self, value: object) -> Value:
        return self._ir.pointer(value)

    def _call(self, function: Callable[..., Any], *arguments: Value) -> Value:
        if not isinstance(function, Items):
            return self._ir.call_builtin(function, *arguments)
        op = python.LIST if function.cls is list else python.TUPLE
        return self._ir.emit(op, arguments, Instance(function.cls))

    def _set_attribute(self, target: Value, name: str, value: Value) -> None:
        self._ir.node(objects.STORE_ATTRIBUTE, [target, value], name=name)


class Recipe(_Materialiser[RecipeStep]):
    """Records how to make the objects from the boxed values of `inputs`."""

    def __init__(self, heap: Heap) -> None:
        super().__init__(heap)
        self.inputs: dict[Value, RecipeStep] = {}
        self.steps: list[RecipeStep] = []

    def given(self, record: Record) -> RecipeStep:
        """An input for an object that another recipe makes."""
        return self.made.setdefault(record, RecipeStep())

    def _leaf(self, value: Value) -> RecipeStep:
        return self.inputs.setdefault(value, RecipeStep())

    def _constant(self, value: object) -> RecipeStep:
        self.steps.append(RecipeStep(constant=value))
        return self.steps[-1]

    def _call(self, function: Callable[..., Any], *arguments: RecipeStep) -> RecipeStep:
        if isinstance(function, Items):  # spelled with builtins, which native code can call at once
            items = self._call(pack, *arguments)
            return self._call(list, items) if function.cls is list else items
        self.steps.append(RecipeStep(function, arguments))
        return self.steps[-1]


class WriteBack:
    """The assignments that are pending at a deopt state, to be made before Python code can look.

    They are the start of its recipe, and their inputs are the first of its inputs.
    """

    def __init__(self, inputs: Sequence[RecipeStep], steps: Sequence[RecipeStep]) -> None:
        self.count, self.steps = len(inputs), [*inputs, *steps]

    @cached_property
    def stores(self) -> FlatRecipe:
        """Gives the object of each of `steps`."""
        return flatten(self.steps[: self.count], self.steps)

    @cached_property
    def reads(self) -> FlatRecipe:
        """From those objects, gives what changes if Python overwrites a store or uses a new object.

        Native code goes on with its own copy of a new object, so one that Python keeps or changes
        ends the plan's run.
        """
        given = {step: RecipeStep() for step in self.steps}
        new = [step for step in self.steps if step.function in _MUTABLE]
        counts = [RecipeStep(sys.getrefcount, (given[step],)) for step in new]
        reads = [read for step in self.steps for read in _reads(step, given)]
        # Identities, since a reference would be counted. The stored objects stay alive meanwhile.
        identities = [RecipeStep(id, (read,)) for read in reads]
        lengths = [RecipeStep(len, (given[step],)) for step in new if step.function in (list, dict)]
        return flatten([*given.values()], [*counts, *lengths, *identities])


def _reads(step: RecipeStep, given: dict[RecipeStep, RecipeStep]) -> Iterator[RecipeStep]:
    if reader := _READERS.get(step.function):
        yield RecipeStep(reader, tuple(given[argument] for argument in step.arguments[:2]))
    elif step.function is list:
        for index in range(len(step.arguments[0].arguments)):
            yield RecipeStep(operator.getitem, (given[step], RecipeStep(constant=index)))
