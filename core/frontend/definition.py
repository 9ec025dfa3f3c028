"""What a function's text declares that the function object does not remember."""

from __future__ import annotations

from dataclasses import dataclass, field

from recursive.core.ir import Span


@dataclass(frozen=True)
class Definition:
    """Types are given as they are written. Names are mangled."""

    span: Span
    type_comment: str | None = None
    """What follows `# type:` under the `def`, such as `(int, str) -> float`."""
    parameter_comments: dict[str, str] = field(default_factory=dict)
    attribute_annotations: dict[str, str] = field(default_factory=dict)
    """From `self.x: T = ...` and `self.x = ...  # type: T`. The first for each name counts."""
