"""What a user can do about code that is not native."""

from __future__ import annotations

import enum
import types

import numpy as np


class Remedy(enum.Enum):
    """The hint for a graph break. Where several apply, the first of these is shown."""

    UNIGNORE = "remove `@ignore`, or call it outside the hot loop"
    UNCACHE = "remove the cache, if the function is short, or call it outside the hot loop"
    NOTHING = "nothing to do: this is the quicker way"
    LARGE_LIBRARY = "use it outside the hot loop, and loop over arrays: it is called as it is"
    USE_ORIGINAL = "script the original class, whose code needs no such check"
    DEFINE = "define it before the first call"
    LOOP = "write it as a loop, with an array and a count for its stack"
    IN_PARTS = "nothing, if its parts do much work each: they are compiled one by one"
    ARRAY = "keep the items in an array, and loop over that"
    COMPLEX = "keep the real and imaginary parts apart, in arrays of float32 or float64"
    FIELDS = "pass each field by itself, through `np.ascontiguousarray`"
    DTYPE = "convert it beforehand with `astype`, to bool, integers, float32 or float64"
    AS_ARRAY = "pass its numbers through `np.asarray`, and any mask as an array of its own"
    ONE_TYPE = "give each name one type, as with `0.0` in place of `0` or `None`"
    PRESET = "set every attribute and key beforehand, as in `__init__`"
    PREALLOCATE = "fill an array that is made beforehand, in place of a list"
    CONSTANT = "make it a constant: a literal, or a `Final` attribute"
    IN_BRANCHES = "do the work in each branch, and pass on only numbers and arrays"
    SEED = "start with one item in it, or explain again after a first call"
    CONTIGUOUS = "pass the array through `np.ascontiguousarray` first"
    CONSUME = "loop over it where it is made, or make a list or an array of it"
    COPY = "loop over a copy, or make the changes after the loop"
    ROWS = "keep this data in arrays, and pick a row of those"
    SPLIT = "split it into statements, with `for` for a loop, that each write or draw once"
    TEST_FIRST = "test with `isinstance`, `hasattr` or `in`, in place of catching"
    TEST_IN_CODE = "annotate it with a plain type, and test the rest with an `if` and a `raise`"
    OWN_FUNCTION = "move the hot code into a function of its own, and call that here"
    LOCAL = "read it into a local variable before the hot code"
    NO_TEXT = "move text and logging out of the hot code"
    FLAGS = "use an array of flags, or a tuple"
    ATTRIBUTE = "keep the value in an attribute, or return it"
    IMPORT = "import at the top of the file"
    GENERATOR = "draw from a `np.random.Generator`"
    BATCH = "draw all the numbers before the loop, with `size=`, and pass in the array"
    PLAIN_CLASS = "make it outside the hot code, or use a plain class, dataclass or named tuple"
    ERRORS = "call it under `np.errstate(all='ignore')`"
    FEWER_KINDS = "call `clear_cache()`, and pass fewer dtypes, ranks and flags from then on"
    RARE_EXITS = "keep ints within 64 bits and caught errors rare, then call `clear_cache()`"
    CLEAR = "call `clear_cache()`"
    REPORT = "nothing is wrong with your code, and it gives the same results: please report this"
    REPHRASE = "write it in that form"
    REWRITE = "if it is hot, write it as a loop, or with the functions in docs/support.md"

    @staticmethod
    def first(*remedies: Remedy) -> Remedy:
        return min(remedies, key=list(Remedy).index, default=Remedy.REWRITE)

    @staticmethod
    def about(subject: object) -> Remedy:
        """For the use of a class, a dtype or of a library's function, that has no native form."""
        if isinstance(subject, np.dtype):
            if subject.names:
                return Remedy.FIELDS
            return Remedy.first(Remedy.DTYPE, Remedy.about(subject.type))
        if issubclass(type(subject), type):
            if subject is complex or issubclass(subject, np.complexfloating):  # type: ignore[arg-type]
                return Remedy.COMPLEX
            if subject is np.ndarray or issubclass(subject, np.float16 | np.longdouble):  # type: ignore[arg-type]
                return Remedy.DTYPE
            if issubclass(subject, np.ndarray):  # type: ignore[arg-type]
                return Remedy.AS_ARRAY
            if subject is types.GeneratorType or subject.__name__.endswith("iterator"):  # type: ignore[attr-defined]
                return Remedy.CONSUME
        elif str(getattr(subject, "__qualname__", "")).startswith(("Generator.", "RandomState.")):
            return Remedy.BATCH
        elif hasattr(type(subject), "cache_info"):
            return Remedy.UNCACHE
        elif found := _BY_MODULE.get(str(getattr(subject, "__module__", None))):
            return found
        return _BY_IDENTITY.get(id(subject), Remedy.REWRITE)


_BY_MODULE = {
    "logging": Remedy.NO_TEXT,
    "random": Remedy.GENERATOR,
    **dict.fromkeys(("numpy.ma.core", "numpy.matrixlib.defmatrix"), Remedy.AS_ARRAY),
}
_BY_IDENTITY = {
    **dict.fromkeys(map(id, (format, print, repr, str)), Remedy.NO_TEXT),
    **dict.fromkeys(map(id, (frozenset, set)), Remedy.FLAGS),
}
