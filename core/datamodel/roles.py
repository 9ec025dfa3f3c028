"""The library functions that call back into their arguments, and how.

Only these get compiled functions and proxies. Any other library function receives the user's own
objects, since it may keep them, compare them or look inside.
"""

from __future__ import annotations

import bisect
import collections
import enum
import functools
import heapq
import itertools
import math
import operator
import re
import sys
from collections.abc import Mapping
from dataclasses import field
from types import BuiltinFunctionType, FunctionType

import numpy as np

from recursive.annotations.lazy_dataclasses import dataclass
from recursive.core.datamodel import hooks
from recursive.core.datamodel.hooks import ITERATION, Hook, Read, Special, Write


class Callback(enum.Enum):
    """The role of an argument that a library function calls."""

    CALLED = enum.auto()
    """The argument is only ever called."""
    IF_FUNCTION = enum.auto()
    """The argument may be anything, but a function or a method is there to be called."""
    IN_LIST = enum.auto()
    """The same, for each item of a list."""
    IDENTIFIED = enum.auto()
    """Only its identity counts, and a handle has that of its object."""
    ADDRESSED = enum.auto()
    """Its `id` is taken, and an object has that of its handle."""


Role = Hook | Callback
CALLED = Callback.CALLED


@dataclass(frozen=True)
class Roles:
    """What one library function does with each of its arguments."""

    by_place: Mapping[int | str, Role] = field(default_factory=dict)
    """By position or keyword."""
    others: Role | None = None
    sole: Role | None = None
    """The role of the only positional argument."""

    def of(self, place: int | str, positional: int) -> Role | None:
        """The role at one place of a call that has so many positional arguments."""
        if self.sole and place == 0 and positional == 1:
            return self.sole
        if isinstance(place, str) and isinstance(self.others, Hook):
            return self.by_place.get(place)
        return self.by_place.get(place, self.others)


def _special(*names: str) -> Special:
    return Special(tuple(f"__{name}__" for name in names), together=True)


_CONSUMER = Roles({0: ITERATION})
_FILTER = Roles({0: CALLED}, others=ITERATION)
KEYED = Roles({"key": CALLED})
_SCIPY = Roles(others=Callback.IF_FUNCTION)

_ROLES: dict[object, Roles] = {
    abs: Roles(sole=_special("abs")),
    bool: Roles(sole=hooks.TRUTH),
    complex: Roles(sole=_special("complex")),
    float: Roles(sole=_special("float")),
    hash: Roles(sole=_special("hash")),
    int: Roles(sole=_special("int")),
    iter: Roles(sole=Special(ITERATION.names)),
    len: Roles(sole=_special("len")),
    repr: Roles(sole=hooks.REPR),
    reversed: Roles(sole=_special("reversed", "len", "getitem")),
    str: Roles(sole=hooks.STR),
    format: Roles({0: hooks.FORMAT}),
    next: Roles({0: _special("next")}),
    round: Roles({0: _special("round")}),
    print: Roles(others=hooks.STR),
    **dict.fromkeys([getattr, hasattr], Roles({0: Read()})),
    **dict.fromkeys([setattr, delattr], Roles({0: Write()})),
    **dict.fromkeys([all, any, enumerate, list, sum, tuple], _CONSUMER),
    **dict.fromkeys([collections.deque, itertools.islice, math.fsum, math.prod], _CONSUMER),
    **dict.fromkeys([max, min, sorted], Roles({"key": CALLED}, sole=ITERATION)),
    **dict.fromkeys([zip, itertools.product, itertools.zip_longest], Roles(others=ITERATION)),
    **dict.fromkeys([itertools.combinations, itertools.permutations], _CONSUMER),
    **dict.fromkeys([itertools.cycle, itertools.pairwise], _CONSUMER),
    **dict.fromkeys([map, filter, itertools.starmap, itertools.filterfalse], _FILTER),
    **dict.fromkeys([itertools.takewhile, itertools.dropwhile], _FILTER),
    functools.reduce: Roles({0: CALLED, 1: ITERATION}),
    functools.cmp_to_key: Roles({0: CALLED}),
    itertools.accumulate: Roles({0: ITERATION, 1: CALLED, "func": CALLED}),
    itertools.groupby: Roles({0: ITERATION, 1: CALLED, "key": CALLED}),
    **dict.fromkeys([heapq.nlargest, heapq.nsmallest, heapq.merge], KEYED),
    **dict.fromkeys([bisect.bisect_left, bisect.bisect_right], KEYED),
    **dict.fromkeys([bisect.insort_left, bisect.insort_right], KEYED),
    **dict.fromkeys([re.sub, re.subn], Roles({1: Callback.IF_FUNCTION})),
    **dict.fromkeys([np.apply_along_axis, np.apply_over_axes], Roles({0: CALLED})),
    **dict.fromkeys([np.fromfunction, np.frompyfunc], Roles({0: CALLED})),
    np.fromiter: _CONSUMER,
    np.mask_indices: Roles({1: CALLED, "mask_func": CALLED}),
    np.pad: Roles(dict.fromkeys([2, "mode"], Callback.IF_FUNCTION)),
    np.piecewise: Roles(dict.fromkeys([2, "funclist"], Callback.IN_LIST)),
    **dict.fromkeys([np.array, np.asarray, np.asanyarray], Roles({0: hooks.ARRAY})),
    **dict.fromkeys([np.ascontiguousarray, np.asfortranarray], Roles({0: hooks.ARRAY})),
    dict: Roles(sole=hooks.PAIRS),
    **dict.fromkeys([set, frozenset], Roles(sole=hooks.ELEMENTS)),
    **{fn: Roles(sole=_special(fn.__name__)) for fn in (math.floor, math.ceil, math.trunc)},
    **{fn: Roles(sole=_special(fn.__name__)) for fn in (operator.neg, operator.pos)},
    **{fn: Roles(sole=_special(fn.__name__)) for fn in (operator.abs, operator.invert)},
    **dict.fromkeys([operator.truth, operator.not_], Roles(sole=hooks.TRUTH)),
    operator.getitem: Roles({0: hooks.ITEM}),
    operator.contains: Roles({0: hooks.MEMBERSHIP}),
    operator.call: Roles({0: CALLED}),
    id: Roles(others=Callback.ADDRESSED),
    **dict.fromkeys([operator.is_, operator.is_not], Roles(others=Callback.IDENTIFIED)),
}
_BY_IDENTITY = {id(callee): roles for callee, roles in _ROLES.items()}  # not all callees hash
_ALSO_IN_MASKED = np.apply_along_axis, np.apply_over_axes, np.fromfunction
"""`numpy.ma` has its own under these names, and is slow to import."""
NAMES_WITH_ROLES = {"sort", *(getattr(callee, "__name__", None) for callee in _ROLES)}


def roles_of(callee: object) -> Roles | None:
    if roles := _BY_IDENTITY.get(id(callee)):
        return roles
    if masked := sys.modules.get("numpy.ma"):
        for original in _ALSO_IN_MASKED:
            if callee is vars(masked).get(original.__name__, original):
                return _ROLES[original]
    if type(callee) is BuiltinFunctionType:
        return KEYED if callee.__name__ == "sort" and isinstance(callee.__self__, list) else None
    if type(callee) is FunctionType and str(callee.__module__).startswith("scipy."):
        return _SCIPY
    return None
