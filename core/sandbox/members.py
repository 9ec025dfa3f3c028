"""The special names, and the members of library classes that need no permission.

A class that is not here is opaque.
"""

from __future__ import annotations

import abc
import array
import builtins
import collections
import collections.abc
import contextlib
import dataclasses
import datetime
import decimal
import enum
import fractions
import functools
import hashlib
import inspect
import io
import json
import logging
import numbers
import queue
import random
import re
import statistics
import string
import struct
import sys
import threading
import time
import types
import typing
import uuid
import warnings

import numpy as np

from recursive.core.objects.introspection import is_dunder
from recursive.core.objects.libraries import CACHE_WRAPPER
from recursive.core.objects.mro import nearest_base
from recursive.core.ops import python
from recursive.core.sandbox.names import SAFE, is_own, listed_name
from recursive.core.sandbox.proxies import Namespace, Stream


def _dunders(stems: str) -> frozenset[str]:
    return frozenset(f"__{stem}__" for stem in stems.split())


_OPERATORS = (python.UNARY, python.BINARY, python.AUGMENTED, python.COMPARISONS)
PROTOCOLS = _dunders("""
    abs array array_finalize array_priority array_ufunc array_wrap bool bytes call ceil complex
    contains delitem dir divmod enter exit float floor format getitem hash index init_subclass int
    iter len length_hint missing next rdivmod repr reversed round setitem str subclasshook trunc
""") | {n for ops in _OPERATORS for op in ops.values() for n in (op.method, op.reflected) if n}
"""Special members that do no more than the syntax that uses them, so any object may show them."""

OF_METACLASSES = _dunders("call contains getitem init iter len new prepare repr str")
"""All that a loaded metaclass may define. Its classes must hash and compare by identity."""
ATTRIBUTE_HOOKS = ("__getattr__", "__getattribute__")
"""Methods that could make up any special attribute. Generated code keeps them from it, by name."""
SUBCLASS_HOOK = "__subclasshook__"
"""It is handed classes by `abc`. Generated code checks each before the hook sees it."""
LABELS = _dunders("doc module name qualname")
OWN_SPECIALS = _dunders("""
    aenter aexit aiter anext await class_getitem constants copy deepcopy del delattr delete get
    getattr getattribute getnewargs getnewargs_ex getstate init isabstractmethod items_in match_args
    new overloads post_init prepare_scriptable reduce reduce_ex set set_name setattr setstate slots
    wrapped
""")
"""Special members that loaded classes may define and use, but not take from a library's."""

_ARRAY = """
    T all any argmax argmin argpartition argsort astype base byteswap choose clip compress conj
    conjugate copy cumprod cumsum device diagonal dot dtype fill flags flat flatten imag item
    itemsize mT max mean min nbytes ndim nonzero partition prod put ravel real repeat reshape round
    searchsorted setflags shape size sort squeeze std strides sum swapaxes take tobytes tolist trace
    transpose var view __array_struct__
"""
_LIMITS = "bits dtype max min"
_DRAWS = " ".join(SAFE["numpy.random"])
_HASHES = {type(hashlib.sha256()), type(hashlib.sha3_256()), hashlib.blake2b, hashlib.blake2s}
_STREAMS = (io.BytesIO, io.StringIO)
_LOCKS = (type(threading.Lock()), type(threading.RLock()), threading.Condition, threading.Semaphore)
_QUEUES = (queue.Queue, queue.SimpleQueue)
_LISTED: dict[type, str] = {
    np.ndarray: _ARRAY,
    np.generic: f"{_ARRAY} as_integer_ratio bit_count denominator is_integer numerator",
    np.matrix: "A A1 H I",
    np.ma.MaskedArray: """
        anom compressed count data fill_value filled hardmask harden_mask mask product ptp
        sharedmask shrink_mask soften_mask unshare_mask
    """,
    np.dtype: """
        alignment base byteorder char descr fields hasobject isnative itemsize kind name names ndim
        newbyteorder num shape str subdtype type
    """,
    type(np.empty(0).flags): "aligned c_contiguous contiguous f_contiguous owndata writeable",
    np.flatiter: "coords copy index",
    np.broadcast: "index nd ndim numiter reset shape size",
    np.nditer: "finished index iternext itersize multi_index ndim operands reset shape value",
    np.finfo: f"""
        {_LIMITS} eps epsneg maxexp minexp nexp nmant precision resolution smallest_normal
        smallest_subnormal tiny
    """,
    np.iinfo: _LIMITS,
    np.ufunc: "accumulate at identity nargs nin nout outer reduce reduceat signature",
    np.vectorize: "otypes",
    np.poly1d: "c coef coefficients coeffs deriv integ o order r roots",
    np.polynomial.Polynomial.__mro__[1]: "coef convert degree deriv domain fit integ roots window",
    np.random.Generator: f"{_DRAWS} bit_generator integers permuted spawn",
    np.random.RandomState: f"{_DRAWS} tomaxint",
    np.random.BitGenerator: "advance jumped random_raw seed_seq spawn state",
    np.random.SeedSequence: "entropy generate_state spawn spawn_key",
    BaseException: "add_note args with_traceback __cause__ __context__ __notes__ __traceback__",
    AttributeError: "name",
    NameError: "name",
    OSError: "errno strerror",
    StopIteration: "value",
    BaseExceptionGroup: "exceptions message",
    property: "deleter fdel fget fset getter setter __delete__ __get__ __set__",
    types.FunctionType: "__get__",
    types.GeneratorType: "close send throw",
    CACHE_WRAPPER: "cache_clear cache_info",
    functools.partial: "args func keywords",
    dataclasses.Field: "default default_factory init name",
    enum.Enum: "name value _name_ _value_",
    enum.EnumType: "__members__",
    inspect.Signature: "parameters",
    inspect.Parameter: """
        KEYWORD_ONLY POSITIONAL_ONLY POSITIONAL_OR_KEYWORD VAR_KEYWORD VAR_POSITIONAL default empty
        kind name
    """,
    logging.Logger: """
        critical debug error exception getEffectiveLevel info isEnabledFor log warning
    """,
    random.Random: " ".join(SAFE["random"]),
    warnings.WarningMessage: "category message",
    array.array: """
        append byteswap count extend frombytes fromlist fromunicode index insert itemsize pop remove
        reverse tobytes tolist tounicode typecode
    """,
    collections.abc.MappingView: "_mapping",
    collections.abc.Set: "_from_iterable _hash",
    collections.UserDict: "data fromkeys",
    collections.UserList: "copy data sort",
    **dict.fromkeys(_HASHES, "block_size copy digest digest_size hexdigest name update"),
    **dict.fromkeys(_STREAMS, "close flush getvalue read readline seek tell truncate write"),
    **dict.fromkeys(_LOCKS, "acquire locked notify notify_all release wait wait_for"),
    **dict.fromkeys(_QUEUES, "empty full get get_nowait maxsize put put_nowait qsize"),
    json.JSONDecodeError: "colno lineno msg pos",
    struct.Struct: "format iter_unpack pack size unpack unpack_from",
    threading.Event: "clear is_set set wait",
    Namespace: "copy",
    Stream: "flush write",
}
_CONTAINERS = (
    *(dict, frozenset, list, set, tuple),
    *(collections.Counter, collections.OrderedDict, collections.defaultdict, collections.deque),
)
_INTERFACES = [
    *(it for name, it in vars(collections.abc).items() if name in SAFE["collections.abc"]),
    *(getattr(numbers, name) for name in SAFE["numbers"]),
    contextlib.AbstractContextManager,
]
_WHOLLY_SAFE: tuple[type, ...] = (
    *(*_CONTAINERS, *_INTERFACES, collections.ChainMap, types.MappingProxyType),
    *(bytearray, bytes, complex, float, fractions.Fraction, int, range, slice, str),
    *(re.Match, re.Pattern, type(sys.float_info), type(sys.version_info)),
    *(type({}.keys()), type({}.items()), type(sys.int_info), time.struct_time),
    *(datetime.date, datetime.datetime, datetime.time, datetime.timedelta, datetime.timezone),
    *(decimal.Decimal, statistics.NormalDist, uuid.UUID),
)
_PUBLIC = {cls: [name for name in dir(cls) if not name.startswith("_")] for cls in _WHOLLY_SAFE}
_READABLE = {
    cls: frozenset([*_LISTED.get(cls, "").split(), *_PUBLIC.get(cls, ())])
    for cls in (*_LISTED, *_PUBLIC)
}
_OF_MODULE = frozenset(
    """
    add_module append apply astype buffers children eval extend forward insert items keys
    load_state_dict modules named_buffers named_children named_modules named_parameters parameters
    pop register_buffer register_parameter state_dict train training update values
    """.split()  # noqa: SIM905
)
_WRITABLE: dict[type, tuple[str, ...]] = {
    np.ndarray: ("flat", "imag", "real", "shape"),
    np.ma.MaskedArray: ("fill_value", "mask"),
    type(np.empty(0).flags): ("writeable",),
    np.random.BitGenerator: ("state",),
    collections.defaultdict: ("default_factory",),
    collections.abc.MappingView: ("_mapping",),
    **dict.fromkeys([collections.UserDict, collections.UserList], ("data",)),
    BaseException: ("args", "__cause__", "__context__", "__suppress_context__"),
}
_BASES = frozenset[object](
    [
        *(*_CONTAINERS, *_INTERFACES, object, bytes, complex, float, int, property, str),
        *(abc.ABC, typing.Generic, typing.Protocol, collections.UserDict, collections.UserList),
        *(enum.Enum, enum.Flag, enum.IntEnum, enum.IntFlag, enum.StrEnum),
        *(np.ndarray, np.matrix),
    ]
)

LISTED_CLASSES = frozenset([*_READABLE, threading.local])
LISTED_NAMES = frozenset[str]().union(*_READABLE.values())

MAY_HOLD_ANYTHING = frozenset(
    [(np.ndarray, "base"), (dataclasses.Field, "default_factory"), (inspect.Parameter, "default")]
)
"""Listed members whose value did not come from confined code, and so has to be checked."""


_DEFINERS = (
    *(builtins, type, property, super, classmethod, BaseException),
    *(bytes, complex, dict, float, int, list, set, str, np.dtype, np.generic, np.ndarray, np.ufunc),
    *(it for it in vars(types).values() if isinstance(it, type)),
)
"""Their dunder names are read at run time, so a protocol of a new release is special too."""

_LOOKED_FOR = """
    abc_tpflags aenter aexit annotate annotate_func annotations_cache associated_array_dtype bound
    buffer cached callable_proto_members_only classcell classdictcell constants constraints enter
    exit file firstlineno fspath getattr getinitargs getnewargs_ex is_sealed items_in length_hint
    match_args members missing new_member no_type_check non_callable_proto_members notes orig_bases
    orig_class overloads path post_init prepare_scriptable protocol_attrs record release_buffer
    replace seal setmask signature slotnames slots static_attributes supertype type_params
    warningregistry weakref
"""
"""Those that are looked for, though none of the above has them."""

_FAMILIES = (
    *("__array", "__arrow", "__ctype", "__cuda", "__dask", "__dataclass", "__dlpack"),
    *("__forward_", "__numpy", "__pyx", "__reduce", "__setstate", "__sycl", "__typing"),
)
_MACHINERY = ("_basedict", "_create_", "_optinfo")
"""A masked array takes the first and last for its own attributes. The other makes an enum."""

_DEFINED = (name for definer in _DEFINERS for name in dir(definer) if is_dunder(name))
_SPECIAL = _dunders(_LOOKED_FOR).union(_DEFINED, _MACHINERY)


def is_special(name: str) -> bool:
    """Whether Python, its standard library, NumPy or we act on this name, whichever object has it.

    Any other name with double underscores, such as `__version__`, is as inert as a plain one.
    """
    return name in _SPECIAL or (name.startswith(_FAMILIES) and is_dunder(name))


def is_ours(cls: type) -> bool:
    """Whether this is `Module` or one of its containers, which lie above this package."""
    return cls.__module__ in ("recursive.module", "recursive.containers")


def is_readable(cls: type, name: str) -> bool:
    if issubclass(cls, tuple) and not is_own(cls):  # a named tuple, such as `eigh` gives
        fields = vars(cls).get("_fields", ())
        if fields and name in (*fields, "_asdict", "_fields", "_replace"):
            return True
    return name in PROTOCOLS or any(
        name in (_OF_MODULE if is_ours(base) else _READABLE.get(base, ())) for base in cls.__mro__
    )


def is_writable(cls: type, name: str) -> bool:
    return any(name in _WRITABLE.get(base, ()) for base in cls.__mro__)


@functools.lru_cache(maxsize=256)
def reads_attributes(template: str) -> bool:
    """Whether `str.format` would read an attribute for this text."""
    return any(
        "." in (field or "") or reads_attributes(spec or "")
        for _, field, spec, _ in string.Formatter().parse(template)
    )


def is_plain_format(owner: object, name: str) -> bool:
    """Whether this is the `format` of a string that gives its guard nothing to check."""
    with contextlib.suppress(ValueError):
        return type(owner) is str and name == "format" and not reads_attributes(owner)
    return False


def is_described(cls: type) -> bool:
    return nearest_base(cls, _READABLE) is not None


def is_record(cls: type) -> bool:
    """Whether the instances of a library class hold any attributes that their user gives them."""
    is_namespace = cls in (types.SimpleNamespace, threading.local)
    return is_namespace or issubclass(cls, BaseException) or is_ours(cls)


def is_safe_base(cls: type) -> bool:
    is_listed_error = issubclass(cls, BaseException) and listed_name(cls) is not None
    return cls in _BASES or is_ours(cls) or is_listed_error
