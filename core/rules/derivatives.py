"""The limit on the order of a derivative, which matters only while differentiating."""

from __future__ import annotations

from recursive.core.objects.gradients import limit_order
from recursive.core.rules.registry import rule
from recursive.core.specialise.context import Context
from recursive.core.specialise.symbols import NONE, Symbol


@rule(limit_order)
def _limit_order(cx: Context, highest: Symbol, name: Symbol) -> Symbol:
    return NONE
