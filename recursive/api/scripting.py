"""`script`, `explain` and `save`."""

from __future__ import annotations

import functools
import inspect
from collections.abc import Callable, Iterable, Mapping
from types import FunctionType, MethodType
from typing import TYPE_CHECKING, Any, ParamSpec, Protocol, TypedDict, TypeVar, Unpack, overload

from recursive import archive
from recursive.annotations.declared import describe
from recursive.binding import in_place
from recursive.binding.callables import ScriptCallable, ScriptMethod
from recursive.binding.disabling import is_disabled, left_callable
from recursive.binding.handles import main_name
from recursive.binding.methods import is_scriptable_function
from recursive.binding.script_module import Authored, ScriptModule, main_entry
from recursive.binding.session import Options, Session, entries_of
from recursive.containers import ModuleDict, ModuleList
from recursive.core.analysis.footprints import adopt_class, adopt_root
from recursive.core.declarations import declared_overloads
from recursive.core.objects.directives import unscripted
from recursive.core.objects.instances import instance_dict, is_housekeeping, is_model_class
from recursive.core.objects.introspection import functions_in
from recursive.core.objects.libraries import is_foreign
from recursive.core.objects.mro import ABSENT, class_member, class_members
from recursive.core.support.collector import collecting_rarely
from recursive.core.support.errors import ArgumentError, CompileError, did_you_mean
from recursive.core.support.files import File
from recursive.slots import Handle, ModuleRecord
from recursive.state.checks import checked_names

if TYPE_CHECKING:
    from recursive.binding.callables import PlainFunction, TypedFunction
    from recursive.binding.script_module import HasForward, TypedModule
    from recursive.report import Report

P = ParamSpec("P")
T = TypeVar("T")
C = TypeVar("C", bound=Callable[..., Any])


class _Keywords(TypedDict, total=False):
    """The options of `script`."""

    methods: Iterable[str] | None
    example_inputs: Any
    optimize: bool
    require_native: bool
    check_types: bool


class _Decorator(Protocol):
    @overload
    def __call__(self, target: type[T], /) -> type[T]: ...
    @overload
    def __call__(self, target: PlainFunction[P, T], /) -> TypedFunction[P, T]: ...
    @overload
    def __call__(self, target: C, /) -> C: ...
    @overload
    def __call__(self, target: HasForward[T], /) -> TypedModule[T]: ...
    @overload
    def __call__(self, target: T, /) -> T: ...


@overload
def script(**options: Unpack[_Keywords]) -> _Decorator: ...
@overload
def script(target: type[T], **options: Unpack[_Keywords]) -> type[T]: ...
@overload
def script(target: PlainFunction[P, T], **options: Unpack[_Keywords]) -> TypedFunction[P, T]: ...
@overload
def script(target: C, **options: Unpack[_Keywords]) -> C: ...
@overload
def script(target: HasForward[T], **options: Unpack[_Keywords]) -> TypedModule[T]: ...
@overload
def script(target: T, **options: Unpack[_Keywords]) -> T: ...
def script(
    target: Any = ABSENT,
    *,
    methods: Iterable[str] | None = None,
    example_inputs: Any = None,
    optimize: bool = True,
    require_native: bool = False,
    check_types: bool = True,
) -> Any:
    """Compile a copy of an object, a function, or the methods of a class in place.

        fast = script(Model())
        fast(x)

    An instance gives a `ScriptModule`, and a function a `ScriptFunction`. A class is given back,
    and its instances stay ordinary objects. With only options, this gives a decorator.

    `methods` names entries besides `forward` and the `@export` methods. `example_inputs`, a tuple
    of arguments or `{method: tuple}`, specialises now and not on the first call. `optimize=False`
    runs through NumPy alone. `require_native` makes it an error to leave native code.
    `check_types=False` is for code whose annotations are untrue.
    """
    if target is ABSENT:
        return functools.partial(
            script,
            methods=methods,
            example_inputs=example_inputs,
            optimize=optimize,
            require_native=require_native,
            check_types=check_types,
        )
    if is_disabled() and not _is_scripted(target):
        return target if issubclass(type(target), type) else left_callable(target, type(target))
    options = Options(optimize, require_native, check_types)
    return script_with(options, target, methods, example_inputs)


@collecting_rarely()
def script_with(
    options: Options, target: Any, methods: Iterable[str] | None = None, example_inputs: Any = None
) -> Any:
    """`script`, whether or not it is disabled."""
    if _is_scripted(target):
        return target
    target = in_place.as_written(unscripted(target))  # as by `compile`
    names = [] if methods is None else checked_names(methods, "methods", "names")
    if issubclass(type(target), type):
        return _script_class(target, options, names, example_inputs)
    scripted_class = in_place.scripted_class(type(_receiver_of(target)))
    if scripted_class and not scripted_class.options.check_types:  # its annotations are untrue
        options = Options(**{**vars(options), "check_types": False})
    adopt_root(target, names)
    is_method = isinstance(target, MethodType) and is_model_class(type(target.__self__))
    if not (is_method or is_scriptable_function(target)):
        return _script_object(target, options, names, example_inputs)
    if methods is not None:
        found = "one method" if is_method else "a function"
        raise ArgumentError(f"`methods` is for scripting an object, but this is {found}")
    session = Session(options)
    scripted: ScriptCallable
    if is_method:
        scripted = session.methods.method(target.__func__, session.convert(target.__self__))
    elif _is_in_class_body(target):
        scripted = in_place.ScriptedDefinition(
            session.methods.selector(target, None, False), target
        )
    else:
        scripted = session.methods.function(target)
    scripted.compile()
    scripted.session.share_program(target if isinstance(target, FunctionType) else None)
    if example_inputs is not None:
        scripted.prepare(*example_arguments(example_inputs))
    return scripted


def explain(scripted: Any, /, *args: Any, **kwargs: Any) -> Report:
    """Say what a call with these arguments would run natively, and why not the rest.

    Nothing runs, and no state changes.
    """
    from recursive.api.compiling import compiled_behind  # late, to keep `script` quick to import

    if not isinstance(scripted, ScriptModule) and (compiled := compiled_behind(scripted)):
        return compiled.explain(*args, **kwargs)
    is_scripted = issubclass(type(scripted), (Handle, ScriptCallable)) or entry_in_place(scripted)
    if is_disabled() and not is_scripted:
        from recursive.report import Report

        name = getattr(scripted, "__qualname__", type(scripted).__qualname__)
        return Report(name, "runs as plain Python, because of `RECURSIVE_DISABLE`")
    return scripted_entry(scripted, "explain").explain(*args, **kwargs)


def scripted_entry(scripted: Any, caller: str) -> ScriptCallable:
    """The compiled function or method that a call of `scripted` runs."""
    if isinstance(scripted, ScriptModule):
        return main_entry(scripted)
    if not isinstance(scripted := entry_in_place(scripted) or scripted, ScriptCallable):
        expected = "a scripted module, method or function"
        is_instance = in_place.scripted_class(type(scripted))
        hint = f"\nhint: name a method, as in `{caller}(model.forward, x)`" if is_instance else ""
        raise ArgumentError(f"{caller}: expected {expected}, found {describe(scripted)}{hint}")
    return scripted


def save(scripted: Any, file: File, extra_files: Mapping[str, str | bytes] | None = None) -> None:
    """Write a scripted module or function, with its state as it is now, to a path or binary file.

        save(script(Model()), "model.rsm", extra_files={"labels.txt": "cat\\ndog\\n"})

    A path is replaced only once the new archive is whole.
    """
    from recursive.api.compiling import compiled_behind

    if not issubclass(type(scripted), Handle) and compiled_behind(scripted):
        scripted = script(scripted)  # which serves every signature, as no one trace does
    archive.save(scripted_form(scripted), file, extra_files)


def scripted_form(target: Any) -> Any:
    """A scripted copy of an instance of a `@script` class, or of a method. Else `target` itself."""
    if method := in_place.method_in_place(target):
        return script_with(method.session.options, target)
    if isinstance(target, in_place.ScriptMember):  # a static method
        return script_with(target.scripted.options, target.written)
    if scripted_class := in_place.scripted_class(type(target)):
        return script_with(scripted_class.options, target)
    return target


def entry_in_place(target: Any) -> ScriptMethod | None:
    """The method that is compiled in place, and that a call of `target` runs."""
    if callable(target) and in_place.scripted_class(type(target)) and (name := main_name(target)):
        target = getattr(target, name)
    return in_place.method_in_place(target)


def _is_scripted(target: object) -> bool:
    return issubclass(type(target), (ScriptCallable, ScriptModule))


def _receiver_of(target: object) -> object:
    return target.__self__ if type(target) is MethodType else target


def _is_in_class_body(fn: FunctionType) -> bool:
    return fn.__qualname__.rpartition(".")[0].rpartition(".")[2].isidentifier()


def _script_class(cls: type, options: Options, methods: list[str], examples: Any) -> type:
    """A library's class needs nothing, and a `ScriptModule` scripts its instances itself."""
    if examples is not None:
        raise ArgumentError(
            f"`example_inputs` needs an instance, but {cls.__name__} is a class\n"
            "hint: leave it out, and each method compiles at its first call"
        )
    if not (is_foreign(cls) or issubclass(cls, Authored)):
        for name in methods:
            _check_member(cls, class_member(cls, name), f"methods: {cls.__name__}", name)
        adopt_class(cls)
        in_place.compile_in_place(cls, options, methods)
    return cls


def _entries(model: object, methods: list[str]) -> list[str]:
    """Those that a `@script` class names, or else its compiled public methods."""
    if not (scripted_class := in_place.scripted_class(cls := type(model))):
        return entries_of(model, methods)
    named = entries_of(model, [*methods, *scripted_class.entries])
    return named or [it for it in public_methods(cls) if in_place.is_compiled_in_place(cls, it)]


def _script_object(model: Any, options: Options, methods: list[str], examples: Any) -> Any:
    if not is_model_class(type(model)):
        raise ArgumentError(
            "script: expected a function, a class, or an instance of a class of your own, "
            f"found {describe(model)}\nhint: use it in a function or class, and script that"
        )
    session = Session(options)
    clone = session.convert(model)
    if not is_model_class(type(clone)):  # it is what `__prepare_scriptable__` returned
        return script(clone, methods=methods or None, example_inputs=examples, **vars(options))
    module = session.handle_on(clone)
    record = module.__record__
    for name in methods:
        check_method(record, name, "methods")
    is_container = isinstance(clone, ModuleList | ModuleDict)
    entries = _entries(clone, methods)
    if not (entries or is_container or in_place.scripted_class(type(clone))):
        raise _no_entry(type(clone), record.place)
    session.enter(clone, entries)
    session.share_program()
    if isinstance(examples, Mapping):
        for name, arguments in examples.items():
            check_method(record, name, "example_inputs")
            method = session.methods.entry(record, name)
            if isinstance(method, ScriptCallable):
                method.prepare(*example_arguments(arguments))
    elif examples is not None:
        main_entry(module).prepare(*example_arguments(examples))
    return module


def example_arguments(example: Any) -> tuple[Any, ...]:
    return example if type(example) is tuple else (example,)


def check_method(record: ModuleRecord[Session], name: str, option: str) -> None:
    cls = type(record.target)
    member = instance_dict(record.target).get(name, class_member(cls, name))
    _check_member(cls, member, f"{option}: {record.place}", name)


def _check_member(cls: type, member: object, where: str, name: str) -> None:
    is_method = any(map(callable, functions_in(member))) or inspect.ismethoddescriptor(member)
    if not (is_method or name in declared_overloads(cls)):
        public = public_methods(cls)
        hint = did_you_mean(str(name), public) or f"it has {', '.join(public) or 'none'}"
        raise CompileError(None, f"{where} has no method `{name}`", hint)


def _no_entry(cls: type, place: object) -> CompileError:
    public = public_methods(cls)
    listed = f"Its public methods are {', '.join(public)}" if public else "It has no public methods"
    message = f"{place} has no entry: no `forward`, `__call__` or `@export` method. {listed}"
    hint = f"name one, as in `script(model, methods=[{public[0]!r}])`" if public else None
    return CompileError(None, message, hint)


def public_methods(cls: type) -> list[str]:
    return [
        name
        for name, member in class_members(cls).items()
        if isinstance(member, (FunctionType, staticmethod, classmethod))
        and not name.startswith("_")
        and not is_housekeeping(member)
    ]
