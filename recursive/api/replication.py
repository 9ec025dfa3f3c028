"""Copies of a module for threads to use side by side."""

from __future__ import annotations

import copy
from numbers import Integral
from typing import Any

from recursive.annotations.declared import describe
from recursive.api.scripting import scripted_form
from recursive.binding.conversion import Conversion
from recursive.binding.disabling import is_disabled
from recursive.binding.script_module import ScriptModule
from recursive.convert.generators import branch_streams, global_generators
from recursive.convert.object_graph import Share
from recursive.core.support.errors import ArgumentError
from recursive.core.support.locking import COMPILER
from recursive.slots import unwrap


def replicate(module: Any, n: int) -> list[Any]:
    """`n` new modules that share parameters and compiled code with this one.

        left, right = replicate(script(Filter()), 2)

    Each starts with its own copy of the buffers and attributes as they are now. Read-only arrays
    are shared, as `script` shares them. Each random generator starts a stream of its own, which
    follows from the source's. A plan that one replica makes is a hit for all the others.
    """
    if not isinstance(n, Integral) or isinstance(n, bool) or n < 0:
        raise ArgumentError(f"replicate: expected a number of modules, 0 or more, found {n!r}")
    if not isinstance(module := scripted_form(module), ScriptModule):
        if is_disabled():
            return [_plain_replica(module, number) for number in range(n)]
        found = f"found {describe(module)}\nhint: replicate(script(model), n)"
        raise ArgumentError(f"replicate: expected a scripted module, {found}")
    source = module.__record__.session
    with COMPILER:
        first, source.replicas_made = source.replicas_made, source.replicas_made + int(n)
    return [_replica(module, number) for number in range(first, first + int(n))]


def _replica(module: ScriptModule, number: int) -> ScriptModule:
    session, model = module.__record__.session.fork(share_code=True), unwrap(module)
    conversion = Conversion(session, Share.PARTS & ~Share.CAPTURED)
    clone = conversion.of_model(model)
    branch_streams(conversion.cloner.new_objects(), number)
    conversion.commit()
    return session.handle_on(clone)


def _plain_replica(model: object, number: int) -> object:
    copies: dict[int, Any] = {id(it): it for it in global_generators()}
    replica = copy.deepcopy(model, copies)
    branch_streams((it for key, it in copies.items() if id(it) != key), number)
    return replica
