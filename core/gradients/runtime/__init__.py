"""What derivatives call besides NumPy. Each function has its rule for the specialiser beside it."""

from recursive.core.gradients.runtime.checks import (
    Check,
    Misfit,
    are_distinct,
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
    has_parameters,
    hold,
    new_list,
    owns_dict,
    repeated,
    set_field,
    unmarked,
)
from recursive.core.gradients.runtime.determinants import cofactors
from recursive.core.gradients.runtime.float_errors import own_error_state, silence
from recursive.core.gradients.runtime.shapes import mapped, remap, reshaped, spread, where, window
from recursive.core.gradients.runtime.zeros import OVER, TIMES, contracted, over, times

__all__ = [
    "OVER",
    "TIMES",
    "Check",
    "Misfit",
    "are_distinct",
    "cofactors",
    "contracted",
    "describe_array",
    "distinct",
    "field",
    "find",
    "has_method",
    "has_parameters",
    "hold",
    "is_array",
    "mapped",
    "narrowed",
    "new_list",
    "over",
    "overlap",
    "own_error_state",
    "owns_dict",
    "position",
    "remap",
    "repeated",
    "require",
    "reshaped",
    "same",
    "set_field",
    "silence",
    "spread",
    "times",
    "unmarked",
    "where",
    "window",
]
