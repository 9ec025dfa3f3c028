"""Our own versions of the library functions whose callbacks no proxy argument can redirect.

One is used only once the program has met a class that its hook concerns.
"""

from __future__ import annotations

import copy
import copyreg
import functools
import heapq
import inspect
from collections.abc import Callable, Collection, Iterable, Iterator
from dataclasses import replace
from typing import Any

from recursive.annotations.lazy_dataclasses import dataclass
from recursive.annotations.signatures import bind
from recursive.core.datamodel.hooks import ORDER, Hook, Special
from recursive.core.datamodel.objects import Objects
from recursive.core.objects.libraries import is_library
from recursive.core.objects.mro import ABSENT, class_member
from recursive.core.ops.python import AUGMENTED, BINARY, COMPARISONS, Operator

_LESS, _GREATER = COMPARISONS["<"], COMPARISONS[">"]
_COPYING = Special(("__copy__", "__deepcopy__", "__getstate__", "__setstate__"))
_UNUSUAL = (
    *("__new__", "__reduce_ex__", "__reduce__", "__getnewargs__", "__getnewargs_ex__"),
    *("__getattribute__", "__getattr__", "__class__"),
)


@dataclass(frozen=True)
class Substitute:
    """Our version of one function, with the hook that makes it necessary."""

    hook: Hook
    run: Callable[..., Any]
    """Takes `Objects`, then the arguments."""

    def fits(self, positional: int, keywords: Collection[str]) -> bool:
        """Whether `run` takes such arguments. Other calls go to the library, to raise its error."""
        bound = bind(inspect.signature(self.run), range(1 + positional), dict.fromkeys(keywords))
        return bool(bound) and {"key", "*", "**"}.isdisjoint(keywords)  # `**options` takes those


def hook_of(op: Operator) -> Special:
    """The methods that an operator may call."""
    names = [op.method, op.reflected, "__eq__" if op.symbol == "!=" else None]
    if op.plain:
        names += [op.plain.method, op.plain.reflected]
    return Special(tuple(name for name in names if name))


def _operator(op: Operator) -> Substitute:
    return Substitute(hook_of(op), lambda objects, left, right, /: objects.operate(op, left, right))


def _sum(objects: Objects, items: Iterable[object], /, start: Any = 0) -> object:
    """Python's own takes the leading plain data, since it has its own way of adding floats."""
    add, remaining, stopped_at = BINARY["+"], iter(items), []
    adders = objects.concerned(hook_of(add))

    def leading() -> Iterator[Any]:
        for item in remaining:
            if type(item) in adders:
                stopped_at.append(item)
                return
            yield item

    total = start
    if type(start) not in adders or isinstance(start, (str, bytes, bytearray)):
        total = sum(leading(), start)
        if not stopped_at:
            return total
        total = objects.operate(add, total, stopped_at.pop())
    for item in remaining:
        total = objects.operate(add, total, item)
    return total


# Sorting and heaps make the comparisons that Python's own make, in the same order, so ties fall the
# same way. Plain data goes to Python's own.


class _Key:
    """A sort key that compares by compiled operators."""

    def __init__(self, objects: Objects, item: object) -> None:
        self.objects, self.item = objects, item

    def __lt__(self, other: _Key) -> object:
        return self.objects.operate(_LESS, self.item, other.item)

    def __gt__(self, other: _Key) -> object:
        return self.objects.operate(_GREATER, self.item, other.item)


def key_for(objects: Objects, items: Any) -> Callable[[object], Any] | None:
    """The `key` that makes Python compare these items with compiled methods, if need be."""
    if type(items) in (list, tuple) and items and type(items[0]) in objects.ordered:
        return functools.partial(_Key, objects)
    return None


def _keyed(fn: Callable[..., object], objects: Objects, items: Any, /, **options: Any) -> object:
    return fn(items, key=key_for(objects, items), **options)


def _heappush(objects: Objects, heap: Any, item: Any, /) -> None:
    if not (type(heap) is list and type(item) in objects.ordered):
        return heapq.heappush(heap, item)
    heap.append(item)
    _rise(objects, heap, len(heap) - 1)


def _heappop(objects: Objects, heap: Any, /) -> Any:
    if not (type(heap) is list and len(heap) > 1 and type(heap[0]) in objects.ordered):
        return heapq.heappop(heap)
    smallest, heap[0] = heap[0], heap.pop()
    index = 0
    while (child := 2 * index + 1) < len(heap):  # right down to a leaf, then back up
        if child + 1 < len(heap) and not objects.operate(_LESS, heap[child], heap[child + 1]):
            child += 1
        heap[index], heap[child], index = heap[child], heap[index], child
    _rise(objects, heap, index)
    return smallest


def _rise(objects: Objects, heap: list[Any], index: int) -> None:
    while index and objects.operate(_LESS, heap[index], heap[parent := (index - 1) // 2]):
        heap[index], heap[parent], index = heap[parent], heap[index], parent


# Copying walks lists, tuples, dicts and the user's plain objects. The rest goes to `copy` itself,
# with the same memo, so that what was shared stays shared.


def _shallow(objects: Objects, x: Any) -> Any:
    cls = type(x)
    if not _is_plain(cls):
        return copy.copy(x)
    if hook := getattr(cls, "__copy__", None):
        return objects.resolve(hook)(x)
    state = objects.resolve(x.__getstate__)()
    return _restore(objects, object.__new__(cls), state)


def _deep(objects: Objects, x: Any, memo: dict[int, Any] | None = None) -> Any:
    memo = {} if memo is None else memo
    cls = type(x)
    if id(x) in memo or not (cls in (list, tuple, dict) or _is_plain(cls)):
        return copy.deepcopy(x, memo)
    made: Any
    if cls is list:
        made = memo[id(x)] = []
        for item in x:
            made.append(_deep(objects, item, memo))
    elif cls is dict:
        made = memo[id(x)] = {}
        for key, item in x.items():
            made[_deep(objects, key, memo)] = _deep(objects, item, memo)
    elif cls is tuple:
        items = [_deep(objects, item, memo) for item in x]
        is_same = all(new is old for new, old in zip(items, x, strict=True))
        made = memo.get(id(x), x if is_same else tuple(items))  # a cycle may have copied it
    elif hook := getattr(x, "__deepcopy__", None):
        made = objects.resolve(hook)(memo)
    else:
        state = objects.resolve(x.__getstate__)()
        made = memo[id(x)] = object.__new__(cls)
        _restore(objects, made, _deep(objects, state, memo))
    if made is not x:
        memo[id(x)] = made
        memo.setdefault(id(memo), []).append(x)  # or its id could come to mean another object
    return made


def _is_plain(cls: type) -> bool:
    """Whether `copy` would make an empty instance and give it a state, unless a hook steps in."""
    libraries = {base.__module__ for base in cls.__mro__[:-1] if is_library(base)}
    return (
        not is_library(cls)
        and cls not in copyreg.dispatch_table
        and all(class_member(cls, name) is class_member(object, name) for name in _UNUSUAL)
        and libraries <= {"abc", "typing"}
    )


def _restore(objects: Objects, made: Any, state: Any) -> Any:
    if state is None:
        return made
    if (hook := getattr(made, "__setstate__", ABSENT)) is not ABSENT:
        objects.resolve(hook)(state)
        return made
    is_pair = isinstance(state, tuple) and len(state) == 2
    namespace, slots = state if is_pair else (state, None)
    if namespace is not None:
        made.__dict__.update(namespace)
    for name, value in (slots or {}).items():
        setattr(made, name, value)
    return made


_DIVMOD = replace(
    BINARY["//"], symbol="divmod()", reference=divmod, method="__divmod__", reflected="__rdivmod__"
)
_OPERATORS = [*BINARY.values(), *AUGMENTED.values(), *COMPARISONS.values(), _DIVMOD]
_SUBSTITUTES: dict[int, Substitute] = {
    **{id(op.reference): _operator(op) for op in _OPERATORS},
    id(pow): _operator(BINARY["**"]),
    id(sum): Substitute(hook_of(BINARY["+"]), _sum),
    **{id(fn): Substitute(ORDER, functools.partial(_keyed, fn)) for fn in (sorted, min, max)},
    id(heapq.heappush): Substitute(ORDER, _heappush),
    id(heapq.heappop): Substitute(ORDER, _heappop),
    id(copy.copy): Substitute(_COPYING, _shallow),
    id(copy.deepcopy): Substitute(_COPYING, _deep),
}


def substitute_for(callee: object) -> Substitute | None:
    return _SUBSTITUTES.get(id(callee))
