"""All the rules, as the specialiser is handed them. Importing a module declares those in it."""

# ruff: noqa: F401

import functools
from typing import Any

from recursive.core.ir import Value
from recursive.core.rules import Size, registry
from recursive.core.rules.into_python import choosing, emitting
from recursive.core.rules.numpy import (
    creation,
    indexing,
    joins,
    matrices,
    operands,
    reductions,
    subclasses,
    terms,
    ufuncs,
    views,
)
from recursive.core.rules.python import (
    builtins,
    containers,
    generic_ops,
    iterators,
    utilities,
)
from recursive.core.rules.scipy import functions
from recursive.core.specialise.context import Rules
from recursive.core.specialise.sequences import as_index

_LESS_COMMON = """
    numpy.conversions numpy.draws numpy.einsum numpy.linalg numpy.rearranging numpy.rounding
    numpy.selections numpy.sorting python.checkers
"""
registry.defer(f"{__package__}.{name}" for name in _LESS_COMMON.split())

CONVERSIONS: registry.Conversions = {
    Any: lambda cx, given, name: cx.constant(given, f"`{name}`"),
    bool: operands.as_flag,
    int: operands.as_constant_int,
    Size: lambda cx, given, _: as_index(cx, given),
    Value: lambda cx, given, _: operands.as_array(cx, given),
    terms.Term: lambda cx, given, _: terms.array_term(cx, given),
}
RULES = Rules(
    visit=generic_ops.visit,
    apply=functools.partial(
        subclasses.apply, functools.partial(registry.apply, conversions=CONVERSIONS)
    ),
    member=registry.supported_member,
    is_inlined=registry.is_written_in_python,
    row=subclasses.row,
    candidate=choosing.candidate,
    choose_calls=choosing.choose_calls,
    call_python=emitting.call_python,
)
