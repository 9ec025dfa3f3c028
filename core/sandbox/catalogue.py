"""Tells whether an object is one of those that `Fact.SAFE` lists, and under what name."""

from __future__ import annotations

import sys

from recursive.core.library.facts import Fact

SAFE = Fact.SAFE.by_owner

_names: dict[int, tuple[str, object]] = {}
"""By identity, with the object to keep that unique."""
_unindexed = list(SAFE)


def name_of(value: object) -> str | None:
    """The name that an object is listed under. Numbers and strings have no identity to go by."""
    if id(value) not in _names:
        for module in [module for module in _unindexed if module in sys.modules]:
            _index(module)
    return _names.get(id(value), (None,))[0]


def _index(module: str) -> None:
    members = vars(sys.modules[module])
    if module == "recursive":  # which imports each name at its first use
        members = {name: getattr(sys.modules[module], name) for name in SAFE[module]}
    present = [(name, members[name]) for name in sorted(SAFE[module]) if name in members]
    # An object's own name comes before its aliases, such as `np.intp`, which vary by platform.
    present.sort(key=lambda pair: getattr(pair[1], "__name__", None) != pair[0])
    for name, member in present:
        if member is not None and not isinstance(member, int | float | str):
            _names.setdefault(id(member), (f"{module}:{name}", member))
    if not getattr(members.get("__spec__"), "_initializing", False):
        _unindexed[:] = [other for other in _unindexed if other != module]
