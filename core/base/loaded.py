"""What loaded code may leave to Python's own dispatch, because that leads to compiled code anyway.

A loaded function is a stub that runs its compiled form. So its callers need not reroute operators,
properties or calls, and that spares them most of what the base tier costs.
"""

from __future__ import annotations

from collections import defaultdict
from types import FunctionType
from typing import Any

from recursive.annotations.lazy_dataclasses import dataclass
from recursive.core.datamodel.hooks import Hook, declared
from recursive.core.declarations import constants_of, overload_stubs
from recursive.core.objects.directives import is_unused
from recursive.core.objects.introspection import is_class
from recursive.core.objects.libraries import user_bases, user_functions_in
from recursive.core.objects.stored import ClassCache, stored_in


@dataclass(frozen=True)
class Rerouted(Hook):
    """A hook, for the code of one archive. It leaves out the classes that need no help."""

    hook: Hook
    archive: int
    """The identity of its `ClassCache`."""

    def concerns(self, cls: type) -> bool:
        if cls is defaultdict:  # whose factory is a stub, a library's, or the host's own
            return False
        return self.hook.concerns(cls) and not _is_plain_class(cls, self.archive)


def is_callable_as_it_is(callee: object, archive: int) -> bool:
    """A stub of a closure is slower than looking for its compiled form."""
    if not (isinstance(callee, type) and is_class(callee)):
        return _is_plain_stub(callee, archive) and not _is_closure(callee)
    makers = (getattr(callee, name) for name in ("__new__", "__init__"))
    has_cells = any(_is_closure(fn) for maker in makers for fn in user_functions_in(maker))
    return type(callee) is type and _is_plain_class(callee, archive) and not has_cells


def _is_closure(stub: Any) -> bool:
    """A method that only calls `super` is none."""
    return stub.__code__.co_freevars not in ((), ("__class__",))


def _is_plain_class(cls: type, archive: int) -> bool:
    """Whether it is the archive's, and declares nothing that only the base tier acts on."""
    bases = user_bases(cls)
    if cls not in bases or any(id(ClassCache.about(base)) != archive for base in bases):
        return False
    members = (member for base in bases for member in list(vars(base).values()))
    return (
        not declared(constants_of, cls)
        and not any("__overloads__" in vars(base) for base in bases)
        and all(_is_plain_stub(fn, archive) for it in members for fn in user_functions_in(it))
    )


def _is_plain_stub(fn: object, archive: int) -> bool:
    if type(fn) is not FunctionType or not (stored := stored_in(fn.__globals__)):
        return False
    return id(stored.facts) == archive and not (is_unused(fn) or overload_stubs(fn))
