"""All the rules, as the specialiser is handed them. Importing a module declares those in it."""

# ruff: noqa: F401

from recursive.core.rules import derivatives, registry
from recursive.core.rules.numpy import (
    contractions,
    conversions,
    creation,
    draws,
    einsum,
    indexing,
    joins,
    linalg,
    matrices,
    rearranging,
    reductions,
    rounding,
    scans,
    searching,
    selections,
    sorting,
    statistics,
    ufuncs,
    views,
)
from recursive.core.rules.python import (
    builtins,
    clocks,
    containers,
    deques,
    iterators,
    maths,
    sorted_lists,
    statements,
)
from recursive.core.rules.scipy import functions
from recursive.core.specialise.context import Rules

RULES = Rules(
    visit=statements.visit,
    apply=registry.apply,
    member=registry.supported_member,
    is_inlined=registry.is_written_in_python,
    row=indexing.row,
)
