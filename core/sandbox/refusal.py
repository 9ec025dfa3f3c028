"""The error for what a sandbox does not permit."""

from __future__ import annotations

from recursive.core.base import runtime
from recursive.core.ir import Span
from recursive.core.support.errors import ArchiveError


class Forbidden(ArchiveError):
    """Loaded code tried `action`, which takes the module `needs` in `allow=`."""

    def __init__(self, action: str, needs: str, place: str | None = None) -> None:
        place = place or _running_line()
        super().__init__(action, needs, place)
        self.action, self.needs, self.place = action, needs, place

    def at(self, span: Span) -> Forbidden:
        return Forbidden(self.action, self.needs, str(span))

    def __str__(self) -> str:
        return (
            f"{f'{self.place}: ' if self.place else ''}loaded code may not {self.action}\n"
            f"hint: if you trust the archive, load it with allow=[{self.needs!r}]"
        )


def _running_line() -> str | None:
    for _, frame in runtime.compiled_frames():
        return f"{frame.f_code.co_filename}:{frame.f_lineno}"
    return None
