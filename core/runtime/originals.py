"""Tell whether plain Python is running in place of compiled code, for `is_scripting`.

Code that is known to ask never gives way to its original. But an original may come to a callback or
a rebound helper that was not known then, which must get the answer that it would have got before.
"""

from __future__ import annotations

from types import CodeType, FrameType
from weakref import WeakValueDictionary

from recursive.core.base.tracebacks import EMISSION
from recursive.core.objects.directives import Floors
from recursive.core.objects.libraries import COMPILED_LIKE_USER_CODE, is_library_namespace
from recursive.core.objects.packages import lies_in_large_library

_entries: WeakValueDictionary[int, CodeType] = WeakValueDictionary()


def for_entry(code: CodeType) -> CodeType:
    """A copy, by which a call from Python to the scripted function is told from a plain one."""
    copy = code.replace()
    _entries[id(copy)] = copy
    return copy


def _is_under(start: FrameType) -> bool:
    """Whether only code that would have been compiled lies between the frame and an original."""
    frame: FrameType | None = start if Floors.allowed else None
    while frame and not _is_plain(frame):
        code, frame = frame.f_code, frame.f_back
        is_callee = frame and EMISSION in frame.f_globals and code in Floors.allowed
        if is_callee or id(code) in _entries:
            return True
    return False


def _is_plain(frame: FrameType) -> bool:
    namespace = frame.f_globals
    if frame.f_code in Floors.ignored or EMISSION in namespace or is_library_namespace(namespace):
        return True
    name, file = namespace.get("__name__"), namespace.get("__file__")
    if type(name) is not str or type(file) is not str or name in COMPILED_LIKE_USER_CODE:
        return False
    return lies_in_large_library(name, file)


Floors.is_under = _is_under
