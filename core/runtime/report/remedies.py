"""What a user can do about code that is not native, by the wording of the reason."""

from __future__ import annotations

import re

_REMEDIES = {
    "marked `@ignore`": "remove `@ignore`, or call it outside the hot loop",
    "faster in NumPy": "nothing to do: this is the quicker way",
    "checked in loaded code": "script the original class, whose code needs no such check",
    "not defined yet": "define it before the first call",
    "is recursive|nested more than": "write it as a loop, with a list for a stack",
    "too large to inline": "nothing, if its parts do much work each: they are compiled one by one",
    "to unroll|more than \\d+ keys": "keep the items in an array, and loop over that",
    "not of aligned real numbers|float16|complex": (
        "use plain arrays of bool, integers, float32 or float64, "
        "with real and imaginary parts apart"
    ),
    "many types|types that depend|may be `|depends on which numbers": (
        "give each name one type, as with `0.0` in place of `0` or `None`"
    ),
    "only some paths|order of these": "set every attribute and key beforehand, as in `__init__`",
    "length of this|number of items|list of unknown length|list that changes": (
        "fill an array that is made beforehand, in place of a list"
    ),
    "known only at run time": "make it a constant: a literal, or a `Final` attribute",
    "which .* this is depends": "do the work in each branch, and pass on only numbers and arrays",
    "nothing shows what type": "start with one item in it, or explain again after a first call",
    "depends on strides|in C order": "pass the array through `np.ascontiguousarray` first",
    "`yield`|a generator|`generator`|iterat(or|ing with)": (
        "loop over it where it is made, or make a list or an array of it"
    ),
    "changes in a loop|changes size": "loop over a copy, or make the changes after the loop",
    "picked at run time": "keep this data in arrays, and pick a row of those",
    "fail halfway": "split the statement, so that each part writes to one place",
    "^making a": "make it outside the hot code, or use a plain class, dataclass or named tuple",
    "ends in its handler": "test with `isinstance`, `hasattr` or `in`, in place of catching",
    "`with`|`finally`": "move the hot code into a function of its own, and call that here",
    "descriptor|__getattribute__|is a `": "read it into a local variable before the hot code",
    "`(format|concat|print|str|repr)`|logging": "move text and logging out of the hot code",
    "`set`|`frozenset`": "use an array of flags, or a tuple",
    "`(set_global|del_global)`": "keep the value in an attribute, or return it",
    "`import`": "import at the top of the file",
    "`random\\.": "draw from a `np.random.Generator`",
    "(is|are) native|natively|only .* has a native form|; use `": "write it in that form",
}
"""The first pattern that is found in the reason decides."""
_OTHERWISE = "if it is hot, write it as a loop, or with the functions in docs/support.md"


def remedy_for(reason: str) -> str:
    fitting = (remedy for pattern, remedy in _REMEDIES.items() if re.search(pattern, reason))
    return next(fitting, _OTHERWISE)
