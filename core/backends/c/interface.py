"""The arguments and results of a method, taken apart into the numbers and arrays that C passes."""

from __future__ import annotations

import math
from collections.abc import Iterable, Iterator
from dataclasses import field
from typing import Any

import numpy as np

from recursive.annotations.layout import Layout
from recursive.annotations.lazy_dataclasses import dataclass
from recursive.annotations.types import Array, Instance, Scalar, Singleton, Type
from recursive.annotations.values import is_machine_dtype, type_of
from recursive.core.analysis import queries
from recursive.core.base.profile import Item
from recursive.core.ir import Value
from recursive.core.ops import objects
from recursive.core.rules.numpy.operands import copy
from recursive.core.specialise import dicts, sequences
from recursive.core.specialise.context import Context
from recursive.core.specialise.heap import CONTENTS, Field, State
from recursive.core.specialise.loading import is_plain_class, is_plain_tuple
from recursive.core.specialise.outcomes import Unsupported
from recursive.core.specialise.symbols import (
    DICTS,
    NONE,
    Known,
    Record,
    Symbol,
    array_type,
    class_of,
    describe,
    is_array,
    is_constant,
    scalar_type,
    static_value,
    tuple_of,
)

Path = tuple[object, ...]
"""An argument's name or "result", then the indices, keys and attribute names that lead inside."""


@dataclass
class Port:
    """One parameter of a C function."""

    path: Path
    type: Array | Scalar
    is_written: bool = False
    is_reordered: bool = False
    """Whether the example is an array that is not in C order."""

    @property
    def bytes(self) -> int:
        shape = self.type.shape if isinstance(self.type, Array) else ()
        return math.prod(size or 0 for size in shape) * self.type.dtype.itemsize


@dataclass
class Inputs:
    """Makes symbols of the examples, with a parameter of the graph for each number and array."""

    cx: Context
    ports: list[Port] = field(default_factory=list)
    refused: list[str] = field(default_factory=list)
    containers: State = field(default_factory=dict)

    def symbol(self, example: Any, path: Path) -> Symbol:
        cls = type(example)
        if example is None:
            return NONE
        if isinstance(passed := _passed_type(example), Array | Scalar):
            is_reordered = isinstance(passed, Array) and not example.flags.c_contiguous
            self.ports.append(Port(path, passed, is_reordered=is_reordered))
            return self._parameter(passed)
        if is_plain_tuple(cls) or cls is list:
            pairs = zip(getattr(cls, "_fields", range(len(example))), example, strict=True)
            items = self._inside(pairs, path).values()
            if cls is list:
                return self._container(cls, path, {CONTENTS: tuple_of(items, list)})
            return tuple_of(items, cls)
        if cls in DICTS:
            entries = self._inside(example.items(), path).items()
            return self._container(cls, path, {Item(key): it for key, it in entries})
        if is_plain_class(cls) and hasattr(example, "__dict__") and len(path) < _DEEPEST:
            return self._container(cls, path, self._inside(vars(example).items(), path))
        what = f"an array of {example.dtype}" if cls is np.ndarray else f"a `{cls.__name__}`"
        self.refused.append(f"`{dotted(path)}` is {what}, but C passes only numbers and arrays")
        return self._parameter(Instance(cls))  # so that the lines which use it are listed too

    def _inside(self, parts: Iterable[tuple[Any, object]], path: Path) -> dict[Any, Symbol]:
        return {key: self.symbol(part, (*path, key)) for key, part in parts}

    def _parameter(self, type: Type) -> Value:
        ir = self.cx.ir
        return ir.emit(objects.UNBOX, [ir.prologue.add_param(type), ir.miss], type)

    def _container(self, cls: type, path: Path, fields: dict[Field, Symbol]) -> Record:
        record = self.cx.heap.new(cls, path, fields)
        self.containers = {**self.containers, record: fields}
        return record

    def check_unchanged(self) -> None:
        for record, fields in self.containers.items():
            if self.cx.heap.state.get(record) != fields:
                assert isinstance(record.place, tuple)
                name = dotted(record.place)
                raise Unsupported(f"`{name}` has been changed, but C passes only what it holds")


_DEEPEST = 16


def dotted(path: Path) -> str:
    return ".".join(map(str, path))


def _passed_type(example: Any) -> Type:
    """An array comes in C order, whatever the example's."""
    if isinstance(example, np.ndarray) and type(example) is np.ndarray:
        if is_machine_dtype(dtype := example.dtype.newbyteorder("=")):
            return Array(dtype, example.shape, Layout.dense(example.shape))
        return Singleton(None)
    return type_of(example)


def outputs_of(
    cx: Context, result: Symbol, path: Path = ("result",)
) -> Iterator[tuple[Path, Value]]:
    """Numbers, and new arrays in C order. None takes no parameter."""
    symbol = cx.member(result)
    if is_constant(symbol, None):
        if symbol is not result:  # only its type allows None, so an earlier test may rule it out
            cx.ir.exit()
    elif scalar_type(symbol):
        yield path, cx.ir.value(symbol)
    elif is_array(symbol):
        type = array_type(symbol)
        is_new = symbol.node and queries.allocates_array(symbol.node)
        is_ready = is_new and type.layout.is_c_contiguous(type.shape)
        yield path, symbol if is_ready else copy(cx, symbol, None, tuple(range(type.rank)))
    else:
        for name, part in _parts(cx, symbol):
            yield from outputs_of(cx, part, (*path, name))


def _parts(cx: Context, symbol: Symbol) -> list[tuple[object, Symbol]]:
    cls = class_of(symbol)
    if sequences.is_sequence(symbol):
        if not isinstance(sequences.length(cx, symbol), int):
            raise Unsupported("C cannot take a list that a loop builds; return `np.stack` of it")
        items = sequences.items(cx, symbol)
        return [*zip(getattr(cls, "_fields", range(len(items))), items, strict=True)]
    if dicts.is_dict(symbol):
        keys = dicts.keys(cx, symbol)
        return [(static_value(key), dicts.lookup(cx, symbol, key)) for key in keys]
    if isinstance(symbol, Record) and not symbol.pointer and is_plain_class(cls):
        return [(name, cx.heap.read(symbol, name)) for name in cx.heap.state[symbol]]
    what = repr(symbol.value) if isinstance(symbol, Known) and cls is str else describe(symbol)
    raise Unsupported(f"this returns {what}, but C takes only numbers and arrays")


def part_at(result: Any, path: Path) -> Any:
    """What an output is in a result that Python gave."""
    for key in path[1:]:
        is_item = isinstance(result, dict) or isinstance(key, int)
        result = result[key] if is_item else getattr(result, str(key))
    return result
