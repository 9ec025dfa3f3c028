"""Turns pointers to Python objects into symbols, with guards for all that it assumes.

The objects seen now are examples of those that will be there at run time. A load in the prologue
has one, and its guards are the plan's argument spec. A load from an object that is picked at run
time has many, and its guards take a side exit.
"""

from __future__ import annotations

import enum
import functools
import itertools
import types
from collections.abc import Hashable, Sequence, Sized
from typing import Any, Protocol, cast

from recursive.annotations.join import MAX_UNION_MEMBERS, join, members
from recursive.annotations.types import BOOL, DYNAMIC, INT, Array, Instance, Singleton, Type
from recursive.annotations.values import type_of
from recursive.core.base.assumptions import Assumptions
from recursive.core.base.profile import Item, Profile
from recursive.core.ir import Value
from recursive.core.library import shipped_numpy as np
from recursive.core.objects.array_subclasses import (
    Subclassed,
    are_ordinary_alike,
    is_mapped,
    is_ordinary,
)
from recursive.core.objects.directives import Marked
from recursive.core.objects.finalisers import has_finaliser
from recursive.core.objects.instances import attributes
from recursive.core.objects.introspection import is_python_class
from recursive.core.objects.libraries import is_library
from recursive.core.ops import objects
from recursive.core.ops.python import UNBOUND
from recursive.core.specialise import symbols
from recursive.core.specialise.builder import TypedBuilder
from recursive.core.specialise.outcomes import Restart, Unsupported
from recursive.core.specialise.patterns import leaves
from recursive.core.specialise.speculation import Speculation
from recursive.core.specialise.symbols import DICTS, Built, Known, Record, Symbol, tuple_of
from recursive.core.support.reachable import depth_first
from recursive.core.support.remedies import Remedy
from recursive.core.support.sealed import is_sealed

MAX_DEPTH = 128
"""Tuples nested deeper than this are passed around whole."""
MAX_SPREAD_TUPLE = 64
_LONGEST_SHAPE, _FEW_LENGTHS = 16, 6
_LONGEST_MODE = 16
"""A longer string is taken for data."""
_MAX_SURVEYED_OBJECTS = 200_000
_CONTAINER_METHODS = frozenset(
    ("__bool__", "__contains__", "__getitem__", "__iter__", "__len__", "__reversed__")
) | {"__array__", "__array_function__", "__array_priority__", "__array_ufunc__"}
PARTS = {
    slice: ("start", "stop", "step"),
    range: ("start", "stop", "step"),
    types.MethodType: ("__func__", "__self__"),
    functools.partial: ("func", "args", "keywords"),
}


class Trust(enum.Enum):
    """How far a number may be taken for a constant."""

    NEVER = enum.auto()
    UNTIL_IT_VARIES = enum.auto()
    ALWAYS = enum.auto()


class DeclaredTypes(Protocol):
    """The types of an export's inputs, which are no constants whatever their examples are."""

    def assumed(self, path: Hashable, /) -> Type | None:
        """Of the input at a path from the arguments."""

    def assumed_for(self, example: object, /) -> Type | None:
        """Of an item that is picked at run time."""


def is_plain_class(cls: type) -> bool:
    """Whether all the state of an instance is in its attributes."""
    if cls is types.SimpleNamespace:
        return True
    return not is_library(cls) and all(map(is_python_class, cls.__mro__[:-1]))


def is_plain_tuple(cls: type) -> bool:
    """A tuple, or a named tuple that has no other state and gives its items as a tuple does."""
    if cls.__bases__ != (tuple,):
        return cls is tuple
    return vars(cls).get("__slots__") == () and _CONTAINER_METHODS.isdisjoint(vars(cls))


def is_type_expression(value: object) -> bool:
    """Whether this is something like `Optional` or `list[int]`, and is immutable throughout."""
    is_alias = isinstance(value, types.GenericAlias | types.UnionType)
    if not (is_alias or type(value).__module__ == "typing"):
        return False
    try:
        hash(value)
    except TypeError:
        return False
    return True


def peek(example: object, name: str) -> Any:
    """An attribute that is known not to be a property."""
    try:
        return object.__getattribute__(example, name)
    except (AttributeError, ValueError):  # an empty cell raises the second
        return UNBOUND


def contents(example: object) -> list[Any]:
    """What a container or a plain object holds directly."""
    if isinstance(example, list | tuple):
        return list(example)
    if isinstance(example, dict):
        return list(example.values())
    return list(attributes(example).values()) if is_plain_class(type(example)) else []


class Loader:
    def __init__(
        self,
        ir: TypedBuilder,
        speculation: Speculation,
        profile: Profile,
        roots: Sequence[object],
        assumptions: Assumptions,
        declared: DeclaredTypes | None,
        keeps_objects: bool,
    ) -> None:
        """`keeps_objects` is the target's."""
        self._assumptions, self._declared, self._keeps_objects = (
            assumptions,
            declared,
            keeps_objects,
        )
        self._ir, self._speculation, self._profile, self.roots = ir, speculation, profile, roots
        self.records: dict[int, Record] = {}
        self.members: dict[tuple[int, str], Symbol] = {}
        """What the prologue has read from each class or module, by its identity and the name."""
        self.examples: dict[Value, Sequence[Any]] = {}
        self.sources: dict[Value, Hashable] = {}
        """Names a list in memory, for `Speculation.stored`."""
        self.loads: dict[Value, tuple[Hashable, Symbol]] = {}
        """Of each pointer given to `load`: its source, and what it was taken to be."""
        self.sealed: set[Value] = set()
        """The arrays whose examples are sealed."""
        self.sees_through_marks = False
        """Whether the prologue loads the `Parameter` of an unconverted model as a plain view."""
        self.has_subclasses = False
        """Whether it has loaded an array of an ordinary subclass."""
        self._numbers: dict[Value, object] = {}
        self._strings: dict[Symbol, tuple[Hashable, str]] = {}
        """The path and the example of each that the prologue has loaded as a variable."""
        self._tables: dict[Hashable, Value] = {}
        self._survey: dict[type, list[object]] | None = None

    @property
    def has_exited(self) -> bool:
        """Whether an earlier plan was retired."""
        return not self._profile.trusts_examples

    def adopt(
        self, pointer: Value, example: Any, path: Hashable, trust: Trust, depth: int = 0
    ) -> Symbol:
        """Load in the prologue."""
        if self.sees_through_marks:
            pointer, example = self.unmarked(pointer, example)
        ir, cls, found = self._ir, type(example), type_of(example)
        assumed = self._declared.assumed(path) if self._declared else None
        if not assumed and self._is_constant(example, found, path, trust):
            return self._expect(pointer, example)
        if self._keeps_objects and is_ordinary(example):
            instance, view = self._unbox_subclass(pointer, [example])
            plain = self.adopt(view, np.asarray(example), path, trust)
            return self._subclassed(instance, plain, example)
        if isinstance(found, Array):
            array = self._unbox(pointer, assumed or self._profile.generalise(path, found))
            if is_sealed(example):
                self.sealed.add(array)
            return array
        if not isinstance(found, Instance | Singleton):
            number = self._unbox(pointer, assumed or found)
            self._numbers[number] = example
            return number
        pointer = self._unbox(pointer, found if isinstance(found, Instance) else Instance(cls))
        if cls is str:
            self._strings[pointer] = path, example
        is_data = cls is tuple and self._is_data(example, path, trust)
        if depth < MAX_DEPTH and not is_data and (parts := self._take_apart(pointer, [example])):
            maker, loaded = parts
            is_long = cls is tuple and len(example) > _LONGEST_SHAPE and self._keeps_objects
            if is_long and trust is not Trust.ALWAYS and {*map(type, example)} == {int}:
                trust = Trust.NEVER  # or each int that is slow to vary would take a plan
            items = [
                self.adopt(part, value, (path, position), trust, depth + 1)
                for position, (part, (value,)) in enumerate(loaded)
            ]
            return Built(maker, tuple(items), pointer)
        if is_data or not self._can_track(example, path):
            self.examples[pointer], self.sources[pointer] = [example], path
            return pointer
        if record := self.records.get(id(example)):
            assert record.pointer
            ir.guard(ir.emit(objects.SAME, [pointer, record.pointer], BOOL))
        return self.records.setdefault(id(example), Record(cls, path, pointer, example))

    def unmarked(self, pointer: Value, example: Any) -> tuple[Value, Any]:
        if not issubclass(type(example), Marked):
            return pointer, example
        marked = self._unbox(pointer, Instance(type(example)))
        view = self._ir.call_builtin(np.asarray, marked)
        return view, np.asarray(example)

    def adopt_constant(self, example: Any, path: Hashable) -> Symbol:
        """An object that is bound by reference, such as a global."""
        if _is_immutable(example) or is_type_expression(example):
            return self._known(example)
        if is_plain_tuple(type(example)) and len(example) <= MAX_SPREAD_TUPLE:
            items = (self.adopt_constant(item, (path, i)) for i, item in enumerate(example))
            return tuple_of(items, type(example))
        with self._ir.at_entry():
            return self.adopt(self._ir.pointer(example), example, path, Trust.ALWAYS)

    def table(self, numbers: Sequence[Any]) -> Value:
        """A constant array of these numbers, which have one class."""
        array = np.array(numbers, type(numbers[0]))
        if (key := (array.dtype, array.tobytes())) not in self._tables:
            array.flags.writeable = False
            with self._ir.at_entry():
                self._tables[key] = self._unbox(self._ir.pointer(array), type_of(array))
        return self._tables[key]

    def assume_definition(self, fn: types.FunctionType) -> Record | None:
        """Take its code and defaults as they are or, if those keep changing, give its record."""
        if is_library(fn):
            return None
        path, names = (id(fn), id(fn.__code__)), ("__defaults__", "__kwdefaults__")
        varied = [self._profile.has_varied((name, path), id(getattr(fn, name))) for name in names]
        if not any(varied):
            self._assumptions.about_function(fn)
            return None
        with self._ir.at_entry():
            pointer = self._unbox(self._ir.pointer(fn), Instance(types.FunctionType))
        return self.records.setdefault(id(fn), Record(types.FunctionType, path, pointer, fn))

    def is_made_anew(self, fn: types.FunctionType, path: Hashable) -> bool:
        """Whether this place has held another function with the same code."""
        return self._profile.has_varied((path, id(fn.__code__)), id(fn))

    def load(self, pointer: Value, examples: Sequence[Any], source: Hashable) -> Symbol:
        """Load where the code is, expecting what `examples` and earlier stores suggest."""
        match source:
            case (type(), Item(key=name) | name) if name in self._speculation.volatile:
                if any(map(has_finaliser, examples)):  # which a load would keep alive
                    raise Unsupported(f"`{name}` has a `__del__`, and Python replaces it")
                for example in examples:  # from which only the types can be taken
                    self._speculation.learn_stored(source, without_sizes(type_of(example)))
        self.loads[pointer] = source, (symbol := self._load(pointer, examples, source))
        return symbol

    def _load(self, pointer: Value, examples: Sequence[Any], source: Hashable) -> Symbol:
        stored = self._speculation.stored_in(source)
        trusted = self._profile.trusts_examples
        declared = self._declared
        inputs = [*filter(None, map(declared.assumed_for, examples))] if declared else []
        if examples and not (stored or inputs):
            first = examples[0]
            may_fold = _is_immutable(first) and not isinstance(first, float | np.floating)
            may_fold &= trusted or type(first) is not int
            if may_fold and all(symbols.same_constant(first, other) for other in examples):
                return self._expect(pointer, first)
        if self._keeps_objects and not stored and are_ordinary_alike(examples):
            instance, view = self._unbox_subclass(pointer, examples)
            arrays = [*map(np.asarray, examples)]
            return self._subclassed(instance, self._load(view, arrays, source), examples[0])
        plain = examples
        if self.sees_through_marks and any(isinstance(it, Marked) for it in examples):
            pointer = self._ir.call_builtin(np.asarray, pointer)
            plain = [np.asarray(it) if isinstance(it, Marked) else it for it in examples]
        found = [*dict.fromkeys(map(_type_of_example, plain)), *([stored] if stored else [])]
        if self._keeps_objects and len(found) > MAX_UNION_MEMBERS:
            found = [*dict.fromkeys(map(type_of, plain)), *([stored] if stored else [])]
        found += inputs
        if not found:
            raise Unsupported("nothing shows what type this item has", Remedy.SEED)
        if (joined := join(*(found if trusted else map(without_sizes, found)))) == DYNAMIC:
            raise Unsupported("this holds values of too many types", Remedy.ONE_TYPE)
        value = self._unbox(pointer, joined)
        if not stored and isinstance(joined, Array) and all(map(is_sealed, examples)):
            self.sealed.add(value)
        is_uniform = not stored and isinstance(joined, Instance)
        if is_uniform and (parts := self._take_apart(value, examples)):
            maker, loaded = parts
            items = [self.load(*part, (source, i)) for i, part in enumerate(loaded)]
            return Built(maker, tuple(items))
        self.examples[value], self.sources[value] = examples, (source, "items")
        return Known(joined.value) if isinstance(joined, Singleton) else value

    def _unbox_subclass(self, pointer: Value, examples: Sequence[Any]) -> tuple[Value, Value]:
        """The instance, and a pointer to a plain view of it."""
        instance = self._unbox(pointer, Instance(type(examples[0])))
        self.has_subclasses, self.examples[instance] = True, examples
        self.sources[instance] = instance.type
        return instance, self._ir.call_builtin(np.asarray, pointer)

    def _subclassed(self, instance: Value, plain: Symbol, example: Any) -> Built:
        ir, cls, parent = self._ir, type(example), cast(Symbol, instance)
        if cls is np.memmap:
            has_no_file = ir.is_object(ir.load_attribute(instance, "_mmap"), None)
            if is_mapped(example):
                ir.guard(ir.both(ir.negate(has_no_file), ir.has_items(cast(Value, plain))))
            else:
                ir.guard(has_no_file)
                parent = Known(cls)
        return Built(Subclassed(cls), (plain, parent, instance), instance)

    def examples_of(self, pointer: Value) -> Sequence[Any]:
        assert isinstance(pointer.type, Instance)
        cls = pointer.type.cls
        if pointer in self.examples:
            return [example for example in self.examples[pointer] if type(example) is cls]
        return self.instances_of(cls)

    def instances_of(self, cls: type) -> Sequence[Any]:
        """Those that the arguments lead to."""
        if self._survey is None:
            self._survey = {}
            found = depth_first(self.roots[::-1], lambda example: contents(example)[::-1])
            for example in itertools.islice(found, _MAX_SURVEYED_OBJECTS):
                self._survey.setdefault(type(example), []).append(example)
        return self._survey.get(cls, [])

    def inherit(self, member: Value, union: Value) -> None:
        if union in self.examples:
            self.examples[member], self.sources[member] = self.examples[union], self.sources[union]

    def pin(self, value: Value) -> Known | None:
        """Make a constant of a number or string that the prologue loaded, as an op needs one."""
        if value not in self._numbers and value not in self._strings:
            has_merged = not (value.node and value.node.op in (objects.UNBOX, objects.CHARACTER))
            if has_merged and symbols.is_variable_string(value):
                self.pin_modes()
            return None
        assert value.node
        example = self._strings[value][1] if value in self._strings else self._numbers[value]
        with self._ir.at_entry():
            return self._expect(value.node.inputs[0], example)

    def pin_modes(self) -> None:
        """Start again with the short strings as constants, unless that changes nothing."""
        speculation = self._speculation
        modes = [it for it, (_, text) in self._strings.items() if len(text) <= _LONGEST_MODE]
        paths = [self._strings[it][0] for it in modes if self._may_pin(it)]
        if sum(speculation.learn(speculation.modes, path) for path in paths):
            raise Restart

    def pin_equality(self, text: Symbol, constant: str) -> bool | None:
        """Guard in the prologue how a comparison turns out, so that only one arm is compiled."""
        if not (isinstance(text, Value) and self._may_pin(text)):
            return None
        ir, outcome = self._ir, self._strings[text][1] == constant
        with ir.at_entry():
            equal = ir.emit(objects.EQUAL, [text, ir.pointer(constant)], BOOL)
            ir.guard(equal if outcome else ir.negate(equal))
        return outcome

    def foldable(self, operands: Sequence[Symbol]) -> Sequence[Symbol]:
        """With constants for their strings, if then they would all be constants."""
        if not self._strings:
            return operands
        unknown = [it for it in leaves(tuple_of(operands)) if not isinstance(it, Known)]
        if not all(it in self._strings for it in unknown) or not all(map(self._may_pin, unknown)):
            return operands

        def pinned(symbol: Symbol) -> Symbol:
            if isinstance(symbol, Built):
                return symbol.with_parts(map(pinned, symbol.parts))
            return self.pin(symbol) or symbol if isinstance(symbol, Value) else symbol

        return [*map(pinned, operands)]

    def _may_pin(self, text: Symbol) -> bool:
        """Whether a plan for this value is better than one for all, which is so for only a few."""
        return text in self._strings and self._profile.is_among_few(*self._strings[text])

    def _is_constant(self, example: Any, found: Type, path: Hashable, trust: Trust) -> bool:
        if type(example) is types.FunctionType and "<locals>" in example.__code__.co_qualname:
            if is_library(example) and "<locals>" not in example.__qualname__:
                return True  # a library's own function, behind its own decorator
            return trust is Trust.ALWAYS  # else probably made anew for each call
        if not _is_immutable(example):
            return False
        if type(example) is types.FunctionType and trust is not Trust.ALWAYS:
            return not self.is_made_anew(example, path)
        if type(example) is str and self._keeps_objects and trust is not Trust.ALWAYS:
            is_mode = len(example) <= _LONGEST_MODE and not self._profile.has_varied(path, example)
            return is_mode or path in self._speculation.modes
        if isinstance(found, Singleton) or isinstance(example, str | np.dtype):
            return True
        if trust is Trust.UNTIL_IT_VARIES and found == INT:
            return not self._profile.has_varied(path, example)
        if trust is Trust.UNTIL_IT_VARIES:
            return found == BOOL
        # Equality cannot guard a NaN, nor the sign of a zero.
        is_exact = isinstance(example, int | np.integer | np.bool) or (
            isinstance(example, float | np.floating) and abs(float(example)) > 0
        )
        return trust is Trust.ALWAYS and is_exact

    def _is_data(self, items: tuple[Any, ...], path: Hashable, trust: Trust) -> bool:
        """Whether a tuple of numbers or strings has had too many lengths for a plan each."""
        if not self._keeps_objects or trust is Trust.ALWAYS or len(items) > MAX_SPREAD_TUPLE:
            return False
        if {*map(type, items)} not in ({int}, {float}, {str}, {np.int64}, {np.float64}):
            return False
        return not self._profile.is_among_few((path, "length"), len(items), _FEW_LENGTHS)

    def _can_track(self, example: Any, path: Hashable) -> bool:
        cls = type(example)
        if id(example) in self._speculation.real_lists or cls in self._speculation.volatile:
            return False
        if cls in (list, tuple):
            return not self._profile.has_varied((path, "length"), len(example))
        return cls in (*DICTS, types.CellType, types.FunctionType) or is_plain_class(cls)

    def _take_apart(
        self, pointer: Value, examples: Sequence[Any]
    ) -> tuple[Any, list[tuple[Value, list[Any]]]] | None:
        """The maker of an immutable object, and a pointer and examples for each of its parts."""
        ir, cls = self._ir, type(examples[0])
        if cls in PARTS:
            maker = symbols.make_partial if cls is functools.partial else cls
            return maker, [
                (ir.load_attribute(pointer, name), [getattr(it, name) for it in examples])
                for name in PARTS[cls]
            ]
        if not is_plain_tuple(cls) or len({len(example) for example in examples}) > 1:
            return None
        if (length := len(examples[0])) > MAX_SPREAD_TUPLE:
            return None
        ir.guard(ir.equal(ir.emit(objects.LENGTH, [pointer], INT), length))
        return tuple_of([], cls).maker, [
            (ir.emit(objects.LOAD_ITEM, [pointer, i], DYNAMIC), [item[i] for item in examples])
            for i in range(length)
        ]

    def expect_key(self, pointer: Value, key: object) -> None:
        """Guard that this key of a dict is equal to that, and of the same class."""
        self._profile.note_constant(key)
        self._ir.guard(self._ir.emit(objects.EQUAL, [pointer, self._ir.pointer(key)], BOOL))

    def _expect(self, pointer: Value, constant: object) -> Known:
        ir = self._ir
        is_unique = isinstance(type_of(constant), Singleton) or isinstance(constant, bool)
        test = objects.SAME if is_unique else objects.EQUAL
        ir.guard(ir.emit(test, [pointer, ir.pointer(constant)], BOOL))
        return self._known(constant)

    def _known(self, constant: object) -> Known:
        cls = type(constant)
        self._profile.note_constant(constant)
        self._assumptions.about_class(cast(type, constant) if issubclass(cls, type) else cls)
        return Known(constant)

    def _unbox(self, pointer: Value, type: Type) -> Value:
        for member in members(type):
            if isinstance(member, Instance):
                self._assumptions.about_class(member.cls)
            elif isinstance(member, Singleton):
                self._profile.note_constant(member.value)
        return self._ir.emit(objects.UNBOX, [pointer, self._ir.exit_target()], type)


def is_foldable(example: object) -> bool:
    """Whether `adopt_constant` makes a constant of it, or a tuple that needs no loading."""
    if is_plain_tuple(type(example)):
        return len(cast(Sized, example)) <= MAX_SPREAD_TUPLE
    return _is_immutable(example) or is_type_expression(example)


def _is_immutable(example: object) -> bool:
    simple = int | float | complex | str | bytes | np.number | np.bool | np.dtype
    is_simple = isinstance(example, simple) and is_library(example)  # a subclass may have state
    return is_simple or isinstance(type_of(example), Singleton)


def _type_of_example(example: object) -> Type:
    return Singleton(example) if type(example) is str else type_of(example)


def without_sizes(type: Type) -> Type:
    return join(*(it.without_sizes() if isinstance(it, Array) else it for it in members(type)))
