"""Which of the user's functions a call may run, and what its arguments give their parameters."""

from __future__ import annotations

from collections.abc import Sequence
from types import FunctionType
from typing import TYPE_CHECKING, Any, NamedTuple

from recursive.checker import hints, rules
from recursive.checker.hints import Hint
from recursive.checker.profiling import RESULT, Site
from recursive.core.declarations.overloads import declared_overloads
from recursive.core.ir import Node, Value
from recursive.core.objects.directives import Scripted
from recursive.core.objects.libraries import is_library
from recursive.core.objects.mro import ABSENT, class_member, definitions
from recursive.core.ops import python

if TYPE_CHECKING:
    from recursive.checker.functions import FunctionHints


class CallTarget(NamedTuple):
    fn: FunctionType
    bound: int
    """How many parameters are filled before the arguments."""
    is_sure: bool


class Calls:
    """The calls in one function."""

    def __init__(self, function: FunctionHints) -> None:
        self._function, self._inference = function, function.inference
        self.misfits: dict[Node, str] = {}
        """Why the arguments of a call fit none of its callees."""

    def result(self, node: Node, arguments: list[Hint]) -> Hint | None:
        function, target, keywords = self._function, node.inputs[0], node.attrs["keywords"]
        callees = self._callees(target)
        faults = [self.enter(node, callee, arguments, keywords) for callee in callees]
        is_sure = bool(callees) and all(callee.is_sure for callee in callees)
        self.misfits.pop(node, None)
        if is_sure and all(faults):
            self.misfits[node] = f"`{callees[0].fn.__qualname__}` cannot be called so: {faults[0]}"
        named = function.named.get(target, ABSENT)
        if type(named) is type and named in self._inference.classes:
            is_plain = class_member(named, "__new__") is object.__new__
            return hints.of_class(named) if is_plain else None
        if is_sure:
            results = (Site(callee.fn.__code__, RESULT) for callee in callees)
            return hints.join(*map(self._inference.held, results))
        if named is not ABSENT:
            return None if "*" in keywords else rules.of_call(named, arguments)
        if not function.hint(target):  # as yet
            return hints.NOTHING
        if (source := target.node) and source.op is python.GETATTR:
            function.add_to(node, source.inputs[0], source.attrs["name"], arguments)
            return rules.of_method(function.hint(source.inputs[0]), source.attrs["name"])
        return None

    def enter(
        self, node: Node, callee: CallTarget, arguments: list[Hint], keywords: Sequence[str | None]
    ) -> str | None:
        """Let the arguments flow into the parameters, or else say why they do not fit."""
        code = callee.fn.__code__
        signature = self._inference.signature(code).python
        if "*" in keywords or "**" in keywords:
            given = dict.fromkeys(signature.parameters, self._function.unsure(node))
        else:
            pairs = list(zip(keywords, arguments, strict=True))
            positional = [hint for keyword, hint in pairs if keyword is None]
            named = {keyword: hint for keyword, hint in pairs if keyword}
            try:
                given = signature.bind(*[None] * callee.bound, *positional, **named).arguments
            except TypeError as error:
                return str(error)
        for name, hint in given.items():
            if type(hint) is frozenset:  # and not what `*args` or `**kwargs` has gathered
                self._function.put(Site(code, name), hint, node, callee.is_sure)
        return None

    def _callees(self, target: Value) -> list[CallTarget]:
        function, source = self._function, target.node
        if target in function.named:
            return self._named(function.named[target])
        if source and source.op is python.GETATTR:
            owner, name = source.inputs[0], source.attrs["name"]
            if function.owner and self._is_super(owner):
                later = definitions(function.owner, name, after=function.owner)
                return self._member(next(filter(None, later), None), is_sure=False)
            if methods := self._methods(function.hint(owner), name):
                return methods
            if hints.is_known(held := function.hint(owner)) and all(
                is_library(f.cls) for f in held
            ):
                return []
        return self._methods(function.hint(target), "__call__")

    def _named(self, callee: Any) -> list[CallTarget]:
        callee = callee.original if issubclass(type(callee), Scripted) else callee
        if type(callee) is type and not is_library(callee):
            init = class_member(callee, "__init__")
            if type(init) is not FunctionType or self._inference.may_follow(init):
                self._inference.add_class(callee)
                return self._member(init, is_sure=True)
        elif type(callee) is FunctionType and self._inference.may_follow(callee):
            return self._member(staticmethod(callee), is_sure=True)
        elif type(callee) in (staticmethod, classmethod):
            return self._member(callee, is_sure=True)
        return []

    def _methods(self, owner: Hint, name: str) -> list[CallTarget]:
        """On an object of unknown class, any method of this name."""
        inference, is_sure = self._inference, hints.is_known(owner)
        classes = [form.cls for form in owner] if is_sure or not owner else list(inference.classes)
        found = []
        for cls in classes:
            is_plain = cls in inference.classes and name not in declared_overloads(cls)
            is_plain = is_plain and not inference.is_assigned(Site(cls, name))
            found.append(self._member(class_member(cls, name), True) if is_plain else [])
        is_sure = is_sure and all(found)
        return [it._replace(is_sure=is_sure) for callees in found for it in callees]

    def _member(self, member: object, is_sure: bool) -> list[CallTarget]:
        inner = member.__func__ if isinstance(member, staticmethod | classmethod) else member
        fn = self._inference.add_function(inner)
        return [CallTarget(fn, int(type(member) is not staticmethod), is_sure)] if fn else []

    def _is_super(self, value: Value) -> bool:
        if value.node is None or value.node.op is not python.CALL:
            return False
        return self._function.named.get(value.node.inputs[0]) is super
