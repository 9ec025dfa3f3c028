"""What derivatives call besides NumPy. Each function has its rule for the specialiser beside it."""

from __future__ import annotations

import types
from collections.abc import Callable
from typing import Any, TypeVar, cast

import numpy as np

from recursive.core.rules.registry import rule
from recursive.core.specialise import calls
from recursive.core.specialise.context import Context
from recursive.core.specialise.symbols import Symbol

NDArray = np.ndarray[Any, Any]
FunctionT = TypeVar("FunctionT", bound=Callable[..., Any])


def inlined(function: FunctionT) -> FunctionT:
    """For a function that the specialiser is to inline, as it does the user's."""

    @rule(function, forwards=True)
    def _(cx: Context, *args: Symbol) -> Symbol:
        return calls.inline(cx, cx.program.function(cast(types.FunctionType, function)), args)

    return function
