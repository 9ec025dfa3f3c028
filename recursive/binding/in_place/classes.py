"""Replaces the members of a class, and those of its later subclasses."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from types import FunctionType, MethodType
from typing import TYPE_CHECKING, Any

from recursive.binding.crossing import Crossing
from recursive.binding.disabling import is_disabled
from recursive.binding.in_place.descriptors import DESCRIPTORS
from recursive.binding.in_place.eligibility import (
    is_operator,
    is_worth_compiling,
)
from recursive.binding.in_place.members import Member
from recursive.binding.in_place.methods import (
    DecoratedMethod,
    InheritedMethod,
    Method,
    OverloadedMethod,
)
from recursive.binding.session import Options, Session
from recursive.core.declarations import overloaded_names
from recursive.core.objects.libraries import is_library
from recursive.core.objects.mro import (
    ABSENT,
    class_member,
    class_members,
    definers,
    own_members,
)

if TYPE_CHECKING:
    from recursive.binding.in_place.sending import SentSources


def compile_in_place(cls: type, options: Options, entries: Sequence[str] = ()) -> None:
    """Replace the methods of a class, and those of its later subclasses."""
    scripted = ScriptedClass(cls, options, tuple(entries))
    scripted.replace_members()
    own_hook = own_members(cls).get("__init_subclass__", ABSENT)
    type.__setattr__(cls, "__init_subclass__", _SubclassHook(scripted, own_hook))


class ScriptedClass:
    """What the members of one class share."""

    def __init__(
        self,
        cls: type,
        options: Options,
        entries: tuple[str, ...] = (),
        origins: SentSources | None = None,
    ) -> None:
        """`origins` come with a class that has been pickled by value."""
        self.cls, self.options, self.entries, self._origins = cls, options, entries, origins
        self.sessions: dict[Options, Session] = {}

    def replace_members(self) -> None:
        cls, own = self.cls, own_members(self.cls)
        for name, written in class_members(cls).items():
            if not is_worth_compiling(cls, name, written):
                continue
            if type(vars(cls).get(name)) is DecoratedMethod:  # which has options of its own
                continue
            if name in own:
                type.__setattr__(cls, name, self._replacement(name, written))
            elif type(written) is FunctionType and vars(next(definers(cls, name)))[name] is written:
                type.__setattr__(cls, name, InheritedMethod(self, name, written))
        for name, methods in overloaded_names(cls).items():
            written = own.get(name, class_member(cls, min(methods, default=name)))
            if type(written) is FunctionType:
                type.__setattr__(cls, name, OverloadedMethod(self, name, written, name in own))

    def restore_member(self, name: str, written: object) -> object:
        """For `pickle`. A class that has come by name has the member already."""
        held = vars(self.cls).get(name)
        if isinstance(held, Member) and held.written is written and not held.is_inherited:
            return held
        return written if is_disabled() else self._replacement(name, written)

    def _replacement(self, name: str, written: Any) -> object:
        kind = Method if type(written) is FunctionType else DESCRIPTORS[type(written)]
        return kind(self, name, written)

    def find_sources(self) -> None:
        if origins := self._origins:
            from recursive.binding.in_place import sending

            self._origins = None
            sending.restore(self.cls, origins)

    def session_for(self, name: str) -> Session:
        """An operator's annotations are not checked: it must be free to decline any operand."""
        is_checked = self.options.check_types and not is_operator(name)
        options = Options(**{**vars(self.options), "check_types": is_checked})
        if options not in self.sessions:
            self.sessions[options] = session = Session(options)
            session.crossing = _AsTheyAre(session)
            session.executor.program.falls_back = not options.require_native
        return self.sessions[options]

    def __reduce__(self) -> tuple[Any, ...]:
        from recursive.binding.in_place import sending  # late: few classes are ever sent

        origins = self._origins or sending.origins_of(self.cls)
        return ScriptedClass, (self.cls, self.options, self.entries, origins)


class _AsTheyAre(Crossing):
    """An ordinary object keeps what it is given: a `Parameter` or a `ScriptModule` stays one."""

    def argument(self, value: Any, depth: int = 0) -> Any:
        for item in value if type(value) is tuple else (value,):
            self._session.executor.program.see(item)
        return value

    def leaves_alone(self, cls: type) -> bool:
        return cls is not tuple and not issubclass(cls, type)

    def returns_as_it_is(self, cls: type) -> bool:
        return cls is not tuple

    def iterated(self, value: Any) -> Any:
        return self.result(value)


class _SubclassHook(Member):
    """`__init_subclass__`. It runs the one that the class has or inherits, if any, first."""

    def __init__(self, scripted: ScriptedClass, written: Any = ABSENT) -> None:
        self.scripted, self.written, self.is_inherited = scripted, written, written is ABSENT

    def __get__(self, instance: object, owner: type) -> Callable[..., None]:
        return MethodType(self._run, owner)

    def _run(self, cls: type, /, **options: Any) -> None:
        if self.is_inherited:
            super(self.scripted.cls, cls).__init_subclass__(**options)  # type: ignore[arg-type]
        else:
            self.written.__get__(None, cls)(**options)
        if not (is_library(cls) or is_disabled()):
            ScriptedClass(cls, self.scripted.options, self.scripted.entries).replace_members()

    def __set_name__(self, owner: type, name: str) -> None:
        """The class has been made anew from its members, as by `dataclass(slots=True)`."""
        compile_in_place(owner, self.scripted.options, self.scripted.entries)

    def __reduce__(self) -> tuple[Any, ...]:
        return _SubclassHook, (self.scripted, *([] if self.is_inherited else [self.written]))
