"""What calls to NumPy, `math` and the builtins mean in terms of primitive ops.

The names here are those that nearly every file of rules needs.
"""

from recursive.core.rules.registry import is_default, rule
from recursive.core.specialise.builder import Size
from recursive.core.specialise.context import Context
from recursive.core.specialise.outcomes import Unsupported, WrongForm
from recursive.core.specialise.symbols import Symbol

__all__ = ["Context", "Size", "Symbol", "Unsupported", "WrongForm", "is_default", "rule"]
