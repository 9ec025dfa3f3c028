"""What running a function has shown about the lines that its plans leave to Python."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Hashable
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from recursive.core.ir import Node

VERSION = "<version of a call profile>"


class SiteProfile:
    """One call into Python."""

    def __init__(self) -> None:
        self.is_reached = False
        self.form: Any = None
        """What its results have in common, once there has been one."""
        self.is_widened = False
        """Whether Python computes the whole expression, since this part is of no use natively."""
        self.is_refused = False
        """Whether it is better as a graph break."""
        self.may_borrow = False
        """For a `for`: whether it has met an iterable that only Python can iterate over."""
        self.exits = 0


class CallProfile:
    """Plans assume its `version`, so a revision retires them all."""

    def __init__(self) -> None:
        self._sites: dict[Hashable, SiteProfile] = defaultdict(SiteProfile)
        self.version = {VERSION: object()}
        self.followers: list[dict[str, object]] = []
        """The versions that plans from the disk assume in its place."""
        self.traps_taken = 0
        self.changed: set[Hashable] = set()
        """The attributes and keys that the calls have changed, and `list` for unnamed lists."""
        self.code: dict[Hashable, Callable[..., Any]] = {}
        """What has been generated for the calls, and for going on after them."""

    def site(self, node: Node) -> SiteProfile:
        """A node's copies in regions and continuations have the same one."""
        return self._sites[node.op, node.span]

    def revise(self) -> None:
        followers, self.followers = self.followers, []
        for version in (self.version, *followers):
            version[VERSION] = object()
