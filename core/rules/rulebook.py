"""All the rules, as the specialiser is handed them. Importing a module declares those in it."""

# ruff: noqa: F401

from recursive.core.rules import registry
from recursive.core.rules.numpy import (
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
    selections,
    sorting,
    ufuncs,
    views,
)
from recursive.core.rules.python import builtins, containers, generic_ops, iterators
from recursive.core.rules.scipy import functions
from recursive.core.specialise.context import Rules

RULES = Rules(
    visit=generic_ops.visit,
    apply=registry.apply,
    member=registry.supported_member,
    is_inlined=registry.is_written_in_python,
    row=indexing.row,
)
