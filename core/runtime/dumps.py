"""What `RECURSIVE_DUMP` writes: a folder for each specialisation, with the graph at each stage."""

from __future__ import annotations

import itertools
import os
import re
import warnings
from pathlib import Path

from recursive.core.ir import Graph
from recursive.core.support.switches import is_on

_MAX_NAME = 100


class Dump:
    """Writes graphs if `RECURSIVE_DUMP` is set. An unwritable folder stops only the dump."""

    def __init__(self, generic: Graph) -> None:
        self._root = Path(os.environ["RECURSIVE_DUMP"]) if is_on("DUMP") else None
        self._folder: Path | None = None
        self._numbers = itertools.count()
        self.write("generic", generic, is_drawn=False)

    def write(self, stage: str, graph: Graph, is_drawn: bool = True) -> None:
        if not self._root:
            return
        texts = {"ir": str(graph)}
        if is_drawn:
            # Late, since few processes dump.
            from recursive.core.drawing.picture import render_picture
            from recursive.core.drawing.steps import find_steps

            texts["svg"] = render_picture(find_steps(graph))
        stem = f"{next(self._numbers):02}-{stage}"
        try:
            self._folder = self._folder or _new_folder(self._root, graph.qualified_name)
            for suffix, text in texts.items():
                (self._folder / f"{stem}.{suffix}").write_text(text, "utf-8", "backslashreplace")
        except OSError as error:
            self._root = None
            warnings.warn(f"RECURSIVE_DUMP: {error}", RuntimeWarning, 1)


def _new_folder(root: Path, name: str) -> Path:
    """It takes the next free number, so that no run or process overwrites another's."""
    root.mkdir(parents=True, exist_ok=True)
    name, number = re.sub(r"[^\w.]", "", name)[-_MAX_NAME:], len(os.listdir(root))
    while True:
        number += 1
        try:
            (folder := root / f"{number:03}-{name}").mkdir()
        except FileExistsError:
            continue
        return folder
