"""Which code lies in an installed package, whose annotations its user cannot correct."""

from __future__ import annotations

import functools
import os
import re
import sys
from collections.abc import Mapping
from contextlib import suppress

_SITES = ("site-packages", "dist-packages")


def is_installed(namespace: Mapping[str, object]) -> bool:
    """Whether the module that has these globals is in an installed package."""
    name, file = namespace.get("__name__"), namespace.get("__file__")
    return type(name) is str and type(file) is str and package_path(name, file) is not None


def is_installed_class(cls: type) -> bool:
    return is_installed(getattr(sys.modules.get(cls.__module__), "__dict__", {}))


@functools.cache
def package_path(module: str, file: str) -> str | None:
    """The folder or the one file of an installed package. A namespace holds several packages."""
    steps = os.path.abspath(file).split(os.sep)
    depth = module.count(".") + 1 + steps[-1].startswith("__init__.")
    site, path = os.sep.join(steps[:-depth]), steps[-depth:]
    if not (site and (os.path.basename(site) in _SITES or path[0] in _recorded_in(site))):
        return None
    inner = (os.path.join(site, *path[:count]) for count in range(1, depth))
    return next((it for it in inner if os.path.exists(os.path.join(it, "__init__.py"))), file)


@functools.cache
def _recorded_in(folder: str) -> set[str]:
    """What `pip install --target` has put there, perhaps beside the user's own files."""
    names: set[str] = set()
    with suppress(OSError):
        for entry in (it for it in os.listdir(folder) if it.endswith(".dist-info")):
            with suppress(OSError), open(os.path.join(folder, entry, "RECORD"), "rb") as record:
                names.update(map(os.fsdecode, re.findall(rb"(?m)^[^/,]+", record.read())))
    return names
