"""Keep a module one with its submodules, methods and gradients when they go into one pickle.

The first of them goes as its archive, and each later one as a part of that. `__reduce__` is not
told which pickler is asking, so a `_Mark` goes along with each archive.
"""

from __future__ import annotations

import operator
from threading import get_ident
from typing import Any
from weakref import WeakValueDictionary

from recursive.annotations.lazy_dataclasses import dataclass
from recursive.archive import unpickle
from recursive.archive.unpickling import parts_of, pickled
from recursive.binding.callables import ScriptCallable
from recursive.core.objects.instances import attributes
from recursive.core.objects.mro import ABSENT, class_members
from recursive.core.support.errors import ArchiveError
from recursive.slots import RECORDS
from recursive.state import tree


@dataclass
class _Mark:
    """A pickler's memo keeps it alive, and reduces it once. A second time, it is another's."""

    scripted: Any
    names: dict[int, str]
    """Of the modules in the archive, by `id`."""
    writes: int = 0

    def __reduce__(self) -> tuple[Any, ...]:
        self.writes += 1
        return tuple, ()


@dataclass
class _AfterMarks:
    """Reduced once the pickler has been offered the marks, and so has shown which are its own."""

    scripted: Any
    marks: list[_Mark]

    def __reduce__(self) -> tuple[Any, ...]:
        own = next((mark for mark in self.marks if mark.writes == 1), None)
        return _as_part(self.scripted, own) if own else _as_archive(self.scripted)


_marks: WeakValueDictionary[tuple[int, int], _Mark] = WeakValueDictionary()
"""By thread and `id`."""


def reduce(scripted: Any) -> tuple[Any, ...]:
    state = {id(it) for it in tree.modules(parts_of(scripted)[1]) if attributes(it)}
    ours = (mark for (thread, _), mark in _marks.copy().items() if thread == get_ident())
    if marks := [it for it in ours if it.writes == 1 and not state.isdisjoint(it.names)]:
        return operator.getitem, ((*marks, _AfterMarks(scripted, marks)), -1)
    return _as_archive(scripted)


def _as_archive(scripted: Any) -> tuple[Any, ...]:
    *arguments, omitted, saved = pickled(scripted)
    named = tree.named_modules(parts_of(scripted)[1])
    names = {id(it): name for name, it in named if id(it) in saved and id(it) in RECORDS}
    mark = _Mark(scripted, names)
    _marks[get_ident(), id(mark)] = mark
    return unpickle, (*arguments, mark, omitted)


def _as_part(scripted: Any, mark: _Mark) -> tuple[Any, ...]:
    session, root = parts_of(scripted)
    if not isinstance(scripted, ScriptCallable):
        if id(root) in mark.names:
            return part, (mark.scripted, mark.names[id(root)])
    elif scripted.recipe:
        return scripted.recipe
    else:
        held = attributes(root)
        for name, member in class_members(type(root)).items():
            if member is getattr(scripted.original, "__func__", ABSENT) and name not in held:
                return getattr, (session.handle_on(root), name)
    raise ArchiveError(
        f"cannot pickle {session.path_of(root)}: something earlier in the pickle has a part of its "
        "state, and the copies would not share that\nhint: put the whole model first, and take "
        "its methods and gradients from that; or pickle the two apart"
    )


def part(scripted: Any, name: str) -> Any:
    """Pickles name this function."""
    session, root = parts_of(scripted)
    return session.handle_on(dict(tree.named_modules(root))[name])
