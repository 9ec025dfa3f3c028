"""`@script` on one method of a class."""

from __future__ import annotations

from recursive.binding.callables import ScriptFunction
from recursive.binding.in_place.classes import ScriptedClass
from recursive.binding.in_place.methods import (
    DecoratedMethod,
)
from recursive.core.objects.directives import export, is_exported


class ScriptedDefinition(ScriptFunction):
    """What `@script` gives in the body of a class. It has that one method compiled in place."""

    def __set_name__(self, owner: type, name: str) -> None:
        if is_exported(self):  # by a decorator above ours
            export(self.original)
        is_own = self.original.__qualname__.rpartition(".")[0] == owner.__qualname__
        if is_own and not getattr(self, "__isabstractmethod__", False):
            scripted = ScriptedClass(owner, self.session.options)
            scripted.sessions[scripted.options] = self.session
            member = DecoratedMethod(scripted, name, self.original)
            member.definition = self
            type.__setattr__(owner, name, member)
