"""Confines the code of a stranger's archive. `docs/safety.md` says what is promised.

Confined code can never obtain a forbidden object, so whatever it holds is safe to call and safe to
hand to a library. `names.py` and `members.py` list what it may obtain.
"""

from recursive.core.sandbox import arrays, copying, reflection, settings  # noqa: F401 (the guards)
from recursive.core.sandbox.proxies import Forbidden
from recursive.core.sandbox.sandbox import Sandbox

__all__ = ["Forbidden", "Sandbox"]
