"""The ops of typed graphs on unions and on Python objects.

A value of type `Dynamic` or `Instance` is a pointer to a Python object, as is each parameter of
the graph and what it returns. A `Singleton` takes no room. Typed graphs also use `tuple`, `list`
and `append` from `python.py`, on pointers. No op here runs Python code.
"""

from recursive.core.ir import Effect, Op, Trait

WIDEN = Op("widen", Effect.VIEWS, traits=Trait.CHEAP | Trait.KEEPS_IDENTITY, attrs="tags")
"""`widen[tags](value)` gives the same value a more general type.

An array may forget sizes and strides. Into a union, `tags` has the index of the member that takes
the value, or of one for each of its members if it is a union itself. Otherwise `tags` is empty.
"""
TAG = Op("tag", traits=Trait.CHEAP)
"""`tag(union)`: the index of the member that it holds, as an `int`."""
NARROW = Op("narrow", Effect.VIEWS, traits=Trait.CHEAP | Trait.KEEPS_IDENTITY, attrs="tag")
"""`narrow[tag](union)`, where the tag is known."""

BOX = Op("box", Effect.VIEWS | Effect.CAPTURES, traits=Trait.KEEPS_IDENTITY)
"""`box(value)`. An array that was unboxed or allocated whole gives that very object."""
UNBOX = Op("unbox", Effect.VIEWS | Effect.CHECKS, traits=Trait.KEEPS_IDENTITY)
"""`unbox(object, deopt_state)` exits unless the object has exactly the type of the result.

That covers an int's range, and an array's class, dtype, byte order, alignment, rank, known sizes,
layout and writeability. Strides do not matter on an axis of size 1, nor in an empty array.
"""
FITS = Op("fits", attrs="wanted")
"""`fits[wanted](object)`: whether `unbox` would take it."""

LOAD_ATTRIBUTE = Op("load_attribute", Effect.READS_HEAP, attrs="name")
"""`load_attribute[name](object)`, as `object.__getattribute__`, but `UNBOUND` if it is missing."""
STORE_ATTRIBUTE = Op("store_attribute", Effect.WRITES_HEAP | Effect.CAPTURES, attrs="name")
"""`store_attribute[name](object, value)`, as `object.__setattr__`."""
HAS_METHOD = Op("has_method", Effect.READS_HEAP, attrs="name function")
"""`has_method[name, function](object)`: whether that attribute is `function`, bound to it."""
OWNS_DICT = Op("owns_dict")
"""`owns_dict(object)`: whether nothing else refers to its `__dict__`."""
IS_WATCHED = Op("is_watched", attrs="kind movable scale")
"""`is_watched[kind, movable, scale](*objects)`: whether dropping them may run a finaliser.

It searches what is "nearest" to the first, what is "dying" with them all, or "all" of both. With
"whole", it is also a find that the first holds more than is near. The first `movable` objects are
left out if the graph keeps them. `scale` multiplies the limits of the search for the dying.
"""

LENGTH = Op("length", Effect.READS_HEAP)
"""`length(container)`, of an `Instance` of `list`, `dict`, or `tuple` or a subclass of it."""
LOAD_ITEM = Op("load_item", Effect.READS_HEAP, attrs="_length?")
"""`load_item(sequence, index)`, of a list or tuple, with an `int` that is known to be in range.

`_length`, if there, is the length that the prologue found.
"""
MEMOISE = Op("memoise", attrs="length _table")
"""`memoise[length](index)` gives the results of its block, which runs once for each index.

It forgets them when the outermost loop round it ends. Nodes with one `_table` share them.
"""
STORE_ITEM = Op("store_item", Effect.WRITES_HEAP | Effect.CAPTURES)
"""`store_item(list, value, index)`"""
LOOKUP = Op("lookup", Effect.READS_HEAP)
"""`lookup(dict, key)`, or `UNBOUND` if it is missing."""
LOADS = (LOAD_ATTRIBUTE, LOAD_ITEM, LOOKUP)

STRING_LENGTH = Op("string_length")
CODE_POINT = Op("code_point")
"""`code_point(string, index)`, with an `int` that is known to be in range."""
CHARACTER = Op("character", Effect.ALLOCATES, traits=Trait.OWNS_RESULT)
"""`character(code_point)`: the string. It goes if only its code point is used."""
SUBSTRING = Op("substring", Effect.ALLOCATES, traits=Trait.OWNS_RESULT)
"""`substring(string, start, stop)`, with bounds that are not negative."""
JOIN_STRINGS = Op("join_strings", Effect.ALLOCATES, traits=Trait.OWNS_RESULT)

SAME = Op("same")
"""`same(a, b)`: `a is b`."""
EQUAL = Op("equal_objects")
"""`equal_objects(a, b)`: whether two immutable objects have the same class and are equal."""
TESTS = (SAME, EQUAL, HAS_METHOD)

CALL_BUILTIN = Op("call_builtin", Effect.ANY, attrs="function")
"""`call_builtin[function](*objects)` calls a function written in C, such as `object.__new__`."""
