"""Import the module that a TARGET names."""

from __future__ import annotations

import importlib
import importlib.util
import itertools
import os
import re
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from importlib.machinery import SourceFileLoader
from pathlib import Path
from types import ModuleType

from recursive.cli.failures import Failure, users_code


def import_module(place: str) -> ModuleType:
    """`place` is a file, or the dotted name of a module, which may lie in the present folder."""
    is_dotted = all(part.isidentifier() for part in place.split("."))
    if place.endswith(".py") or not is_dotted:
        if not os.path.isfile(place):
            raise Failure(
                f"{place}: {'is not a file' if os.path.exists(place) else 'no such file'}"
            )
        with _importing(place):
            return _import_file(Path(os.path.abspath(place)))
    _search_first(Path.cwd())
    with _importing(place):
        try:
            return importlib.import_module(place)
        except ModuleNotFoundError as error:
            if not f"{place}.".startswith(f"{error.name}."):
                raise
    raise Failure(f"there is no module `{place}`", "a file is named with its `.py`")


@contextmanager
def _importing(place: str) -> Iterator[None]:
    """A script that reads its command line must not find ours."""
    arguments, sys.argv = sys.argv, [place]
    try:
        with users_code(f"importing {place}"):
            yield
    finally:
        sys.argv = arguments


def _search_first(folder: Path) -> None:
    if str(folder) not in sys.path:
        sys.path.insert(0, str(folder))
    importlib.invalidate_caches()


def _import_file(file: Path) -> ModuleType:
    """Under the name that its neighbours know it by, unless another module has that."""
    packages = list(itertools.takewhile(lambda it: (it / "__init__.py").is_file(), file.parents))
    steps = [*(package.name for package in reversed(packages)), file.stem]
    top = packages[-1] if packages else file
    _search_first(top.parent)
    is_named = file.suffix == ".py" and all(step.isidentifier() for step in steps)
    if is_named and _origin(steps[0]) == (top / "__init__.py" if packages else file).resolve():
        return importlib.import_module(".".join(steps).removesuffix(".__init__"))
    _search_first(file.parent)
    stem = re.sub(r"\W", "_", file.stem)
    name = next(it for n in itertools.count(1) if (it := f"{stem}_{n}") not in sys.modules)
    spec = importlib.util.spec_from_loader(name, loader := SourceFileLoader(name, str(file)))
    assert spec
    module = sys.modules[name] = importlib.util.module_from_spec(spec)
    loader.exec_module(module)
    return module


def _origin(name: str) -> Path | None:
    if name in sys.modules:
        origin = getattr(sys.modules[name], "__file__", None)
    else:
        origin = (spec := importlib.util.find_spec(name)) and spec.origin
    return Path(origin).resolve() if origin else None
