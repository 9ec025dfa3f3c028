"""What derivatives call besides NumPy. Each function has its rule for the specialiser beside it."""

from recursive.core.gradients.runtime.checks import (
    Check,
    Misfit,
    describe_array,
    distinct,
    is_array,
    narrowed,
    overlap,
    position,
    require,
    same,
)
from recursive.core.gradients.runtime.contents import (
    field,
    find,
    has_method,
    new_list,
    repeated,
    set_field,
    unmarked,
)
from recursive.core.gradients.runtime.shapes import mapped, remap, reshaped, spread, where, window

__all__ = [
    "Check",
    "Misfit",
    "describe_array",
    "distinct",
    "field",
    "find",
    "has_method",
    "is_array",
    "mapped",
    "narrowed",
    "new_list",
    "overlap",
    "position",
    "remap",
    "repeated",
    "require",
    "reshaped",
    "same",
    "set_field",
    "spread",
    "unmarked",
    "where",
    "window",
]
