"""The resume data of a plan from the disk, which is unpickled only at its first side exit."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import Any

from recursive.core.backends.cpython import tables
from recursive.core.base.call_profile import VERSION
from recursive.core.base.program import Program
from recursive.core.base.tracebacks import takes_over
from recursive.core.persistence import pickling
from recursive.core.support.locking import on_demand
from recursive.core.support.stack import deep_stack


class PickledResumes:
    """All the resume data of one plan. It refers to generic graphs, so loading it means parsing."""

    def __init__(self, pickled: bytes, program: Program, *objects: tuple[int, object]) -> None:
        self._pickled, self._program, self._objects = pickled, program, objects
        self.version = {VERSION: object()}
        """The plan assumes it in place of the versions of its functions' call profiles."""

    def __reduce__(self) -> tuple[Any, ...]:
        return PickledResumes, (self._pickled, self._program, *self._objects)

    @on_demand
    def all(self) -> Sequence[Callable[..., Any]]:
        shared: Mapping[str, object] = {**tables.SHARED, "program": self._program}
        with deep_stack():
            profiles, resumes = pickling.Unpickler(
                self._pickled, dict(self._objects), shared
            ).load()
        for profile in profiles:
            profile.followers.append(self.version)
        return tuple(resumes)


class LateResume:
    """Stands for one `Resume` in the plan's table of constants."""

    def __init__(self, resumes: PickledResumes, position: int) -> None:
        self._resumes, self._position = resumes, position

    @takes_over
    def __call__(self, *arguments: object) -> Any:
        return self._resumes.all[self._position](*arguments)

    def __getattr__(self, name: str) -> Any:
        """For the caller of a subroutine, which finishes that one's frames too."""
        return getattr(self._resumes.all[self._position], name)
