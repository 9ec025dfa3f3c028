"""Keeps masked arrays apart from a `view` attribute that confined code controls.

`numpy.ma` copies an operand's attributes into its result, and then calls `result.view(ndarray)`.
A `view` of the program's would so be handed the real class, which makes arrays of any memory. An
operator such as `**` is enough, and no guard can stand in front of that. So a program may have
masked arrays or a `view` of its own, and whichever comes second is refused.
"""

from __future__ import annotations

import collections
from collections.abc import Container
from typing import TYPE_CHECKING, Any

import numpy as np

from recursive.core.sandbox import catalogue

if TYPE_CHECKING:
    from recursive.core.sandbox.sandbox import Sandbox

VIEW = "view"

_NEVER_CALLED = (bool, dict, float, int, list, str, tuple, type(None), np.ndarray)


class Masking:
    def __init__(self, sandbox: Sandbox) -> None:
        self._sandbox = sandbox
        self._feature: str | None = None
        """The one of the two that the program has asked for."""

    def note_member(self, value: object) -> None:
        """Call before the program gets a listed member of a module."""
        if value is collections.namedtuple:  # which makes attributes of any name
            self._note(VIEW)
        elif (catalogue.name_of(value) or "").startswith("numpy.ma:"):
            self._note("masks")

    def note_class(self, cls: type) -> None:
        """Call before the program is handed an instance."""
        if issubclass(cls, np.ma.MaskedArray):
            self._note("masks")

    def note_names(self, names: Container[str]) -> None:
        """Call before some object can get these attributes, with any values."""
        if VIEW in names:
            self._note(VIEW)

    def note_values(self, attributes: dict[str, Any]) -> None:
        if type(attributes.get(VIEW)) not in _NEVER_CALLED:
            self._note(VIEW)

    def _note(self, feature: str) -> None:
        if self._feature not in (None, feature):
            self._sandbox.require("numpy", "use masked arrays and have a `view` of its own")
        self._feature = feature
