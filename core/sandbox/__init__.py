"""Confines the code of a stranger's archive. `docs/safety.md` says what is promised.

Confined code can never obtain a forbidden object, so whatever it holds is safe to call and safe to
hand to a library. `names.py` and `members.py` list what it may obtain.
"""

from collections.abc import Iterable

from recursive.core.sandbox import arrays, copying, reflection, settings
from recursive.core.sandbox.guards import GuardRegistry
from recursive.core.sandbox.proxies import Forbidden
from recursive.core.sandbox.sandbox import Sandbox

__all__ = ["Forbidden", "Sandbox", "new_sandbox"]

_GUARDS = GuardRegistry(arrays.GUARDS, copying.GUARDS, reflection.GUARDS, settings.GUARDS)


def new_sandbox(allow: Iterable[str] = ()) -> Sandbox:
    return Sandbox(_GUARDS, allow)
