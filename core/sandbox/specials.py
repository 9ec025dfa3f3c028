"""The names that Python, its standard library, NumPy or we act on, whichever object has them.

Any other name with double underscores, such as `__version__`, is as inert as a plain one.
"""

from __future__ import annotations

import builtins
import types

import numpy as np

from recursive.core.objects.introspection import is_dunder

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

_SPECIAL = frozenset(
    [
        *(name for definer in _DEFINERS for name in dir(definer) if is_dunder(name)),
        *(f"__{stem}__" for stem in _LOOKED_FOR.split()),
        *_MACHINERY,
    ]
)


def is_special(name: str) -> bool:
    return name in _SPECIAL or (name.startswith(_FAMILIES) and is_dunder(name))
