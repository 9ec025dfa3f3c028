"""The plans of one entry on disk, with which a later process needs no parser and no compiler.

They are filed under a fingerprint of the function and its arguments, and the state of the plan
cache, as in the shared cache. Each comes with proof that what it has folded is unchanged, and
guards the rest itself. So the worst that a wrong entry can do is not to fit.
"""

from __future__ import annotations

import pickle
from collections.abc import Callable, Sequence
from types import FunctionType
from typing import NamedTuple

from recursive.core.backends.cpython import tables
from recursive.core.base.assumptions import Assumptions
from recursive.core.base.call_profile import VERSION
from recursive.core.base.program import Program
from recursive.core.persistence import pickling
from recursive.core.persistence.fingerprints import Fingerprint
from recursive.core.runtime.shared_cache import Decision
from recursive.core.support import disk, versions
from recursive.core.support.stack import deep_stack

_MAX_VARIANTS = 8
"""Under one key. They differ in what an outline leaves out, such as the values of globals."""


class _StoredPlan(NamedTuple):
    """One of those under a key, with the `Fingerprint.sizes` of the call that it was made for."""

    sizes: bytes
    entry: bytes


class DiskCache:
    def __init__(self, fn: FunctionType, program: Program, require_native: bool) -> None:
        self._fn, self._code, self._program = fn, fn.__code__, program
        self._options = require_native, program.check_types
        self._shared = {**tables.SHARED, "program": program}

    def run_unless_passed(self, checks: Callable[[], None], receiver: object) -> None:
        """`checks` are those of `script`, which look at no more than a fingerprint does."""
        key = None
        if self._is_on:
            with deep_stack(), pickling.unless_impossible():
                key = self._key_of_checks(receiver)
        if key and (packages := disk.read(key)):
            self._program.packages.update(pickle.loads(packages))
            return
        checks()
        if key:
            disk.write(key, pickle.dumps(set(self._program.packages)))

    def find(self, state: object, arguments: Sequence[object], is_exact: bool) -> list[Decision]:
        """The plans that may fit the call or, if `is_exact`, those made for one just like it."""
        if self._is_on:
            with deep_stack(), pickling.unless_impossible():
                fingerprint = Fingerprint(self._fn, *arguments)
                variants, sizes = _read(self._key(fingerprint, state)), fingerprint.sizes
                found = self._restore([it for it in variants if it.sizes == sizes], fingerprint)
                others = [it for it in variants if it.sizes != sizes and not is_exact]
                return found or self._restore(others, fingerprint)
        return []

    def add(self, state: object, arguments: Sequence[object], decision: Decision) -> None:
        """The plan must not have run yet, or the arguments may have changed."""
        if self._is_on and self._traps_are_current(decision.assumptions):
            with deep_stack(), pickling.unless_impossible():
                from recursive.core.runtime import plan_pickling

                fingerprint = Fingerprint(self._fn, *arguments)
                entry = plan_pickling.dumps(decision, fingerprint.copy(), self._shared)
                key = self._key(fingerprint, state)
                variants = dict.fromkeys([_StoredPlan(fingerprint.sizes, entry), *_read(key)])
                disk.write(key, pickle.dumps([*map(tuple, variants)][:_MAX_VARIANTS]))

    @property
    def _is_on(self) -> bool:
        return self._fn.__code__ is self._code and disk.may_skip_compiler()

    def _key_of_checks(self, receiver: object) -> str | None:
        fingerprint = Fingerprint(self._fn, receiver)
        return self._key(fingerprint, "checks") if fingerprint.is_complete else None

    def _key(self, fingerprint: Fingerprint, state: object) -> str:
        frozen = sorted((cls.__qualname__, name) for cls, name in list(self._program.frozen))
        classes = frozen, sorted(cls.__qualname__ for cls in list(self._program.with_mode))
        spelled = pickling.IdentityPickler(fingerprint.copy()).dumps(state)
        return ascii(
            (versions.of_environment(), fingerprint.digest, self._options, classes, spelled)
        )

    def _restore(self, variants: Sequence[_StoredPlan], fingerprint: Fingerprint) -> list[Decision]:
        found = []
        for variant in variants:
            with pickling.unless_impossible():
                plan, profile = pickling.unpack(variant.entry, fingerprint.copy(), self._shared)
                self._program.classes.update(plan.assumptions.classes)
                for fn in plan.assumptions.functions:
                    self._program.note_package(fn.__globals__)
                found.append(Decision(plan, profile, plan.assumptions))
        return [decision for decision in found if self._traps_are_current(decision.assumptions)]

    def _traps_are_current(self, assumptions: Assumptions) -> bool:
        """A plan with traps goes to and from the disk only until some trap has been taken."""
        has_traps = any(VERSION in names.values for names in assumptions.names.values())
        return not (
            has_traps and any(it.call_profile.traps_taken for it in self._program.functions)
        )


def _read(key: str) -> list[_StoredPlan]:
    return [*map(_StoredPlan._make, pickle.loads(entry))] if (entry := disk.read(key)) else []
