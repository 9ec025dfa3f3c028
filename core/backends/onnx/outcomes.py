"""The ways in which translating can end without a result."""

from __future__ import annotations

from recursive.core.ir import Span


class Refusal(Exception):
    """ONNX cannot express this. Without a `span`, it is about the node in hand."""

    def __init__(self, reason: str, hint: str | None = None, span: Span | None = None) -> None:
        self.reason, self.hint, self.span = reason, hint, span


class Stale(Refusal):
    """A cell is read after one that may be the same was written."""


class Raises(Exception):
    """This path fails whenever it is taken."""
