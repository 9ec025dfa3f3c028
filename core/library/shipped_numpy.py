"""NumPy's namespace as it was shipped, whatever the user has since put in it.

Ops and rules import this as `np`. NumPy's `average` takes no notice of a patched `np.mean`, so the
rule that is written with `np.mean` must not either. Nor may the patch get the original's rule.
"""

from __future__ import annotations

import re
import sys
import types
from typing import TYPE_CHECKING

import numpy

from recursive.core.objects.libraries import is_library


def _originals(module: types.ModuleType, homes: str) -> dict[str, object]:
    """Its public names. One that was patched before this import comes from where it is defined."""
    members = {name: it for name, it in vars(module).items() if not name.startswith("_")}
    sources = [
        vars(sys.modules[name])
        for name in sorted(filter(re.compile(homes).fullmatch, list(sys.modules)))
    ]
    for name, member in members.items():
        is_genuine = is_library(member) and getattr(member, "__name__", None) == name
        if callable(member) and not is_genuine:
            members[name] = next(
                (it[name] for it in sources if name in it.get("__all__", ())), member
            )
    return members


if TYPE_CHECKING:
    from numpy import *  # noqa: F403
else:
    globals().update(_originals(numpy, r"numpy\.(_core|lib\._\w+_impl)"))
    linalg = types.ModuleType(f"{__name__}.linalg")
    vars(linalg).update(_originals(numpy.linalg, r"numpy\.linalg\._linalg"), __file__=__file__)
    sys.modules[linalg.__name__] = linalg

    def __getattr__(name: str) -> object:
        """NumPy imports some of its packages when they are first used."""
        return getattr(numpy, name)
