"""The exceptions by which specialising a node ends without a result."""

from __future__ import annotations

from collections.abc import Hashable

from recursive.core.ir import Value
from recursive.core.support.remedies import Remedy


class Unsupported(Exception):
    """The node has no native form. The message says why, in the user's terms."""

    def __init__(self, reason: str, *remedies: Remedy) -> None:
        super().__init__(reason)
        self.remedy = Remedy.first(*remedies)


class WrongForm(Unsupported):
    """The message names the form of this call that is native."""

    def __init__(self, reason: str) -> None:
        super().__init__(reason, Remedy.REPHRASE)


class Undecided(Exception):
    """The node uses a value that comes from outside native code, so its type is not yet known."""


class PathEnded(Exception):
    """Control has jumped or exited, so nothing follows in this block."""


class NeedsSplit(Exception):
    """The node must be specialised once for each member of a union."""

    def __init__(self, union: Value) -> None:
        self.union = union


class TooLarge(Exception):
    """Specialising would take too long, or give too much code."""


class Restart(Exception):
    """An earlier guess was wrong. `Speculation` has the correction."""


class Rewind(Restart):
    """Only what was specialised since the builder's clock read `time` has to start again."""

    def __init__(self, time: int) -> None:
        self.time = time


class Unroll(Restart):
    """The loop at `site` must be unrolled. If it is still open, only it has to start again."""

    def __init__(self, site: Hashable) -> None:
        self.site = site
