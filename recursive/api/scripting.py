"""`script`, `explain` and `save`."""

from __future__ import annotations

import inspect
from collections.abc import Iterable, Mapping
from types import FunctionType, MethodType
from typing import TYPE_CHECKING, Any, ParamSpec, TypedDict, TypeVar, Unpack, overload

from recursive import archive
from recursive.annotations.declared import describe
from recursive.binding.callables import ScriptCallable
from recursive.binding.disabling import is_disabled, left_callable
from recursive.binding.methods import is_scriptable_function
from recursive.binding.script_module import ScriptModule, main_entry
from recursive.binding.session import Options, Session, entries_of
from recursive.core.analysis.footprints import adopt_root
from recursive.core.declarations import declared_overloads
from recursive.core.objects.directives import unscripted
from recursive.core.objects.instances import instance_dict, is_housekeeping, is_model_class
from recursive.core.objects.introspection import functions_in
from recursive.core.objects.mro import class_member, class_members
from recursive.core.support.collector import collecting_rarely
from recursive.core.support.errors import ArgumentError, CompileError, did_you_mean
from recursive.core.support.files import File
from recursive.slots import Handle, ModuleRecord
from recursive.state.checks import checked_names

if TYPE_CHECKING:
    from recursive.binding.callables import PlainFunction, TypedFunction
    from recursive.report import Report

P = ParamSpec("P")
T = TypeVar("T")


class _Keywords(TypedDict, total=False):
    methods: Iterable[str] | None
    example_inputs: Any
    optimize: bool
    require_native: bool
    check_types: bool


@overload
def script(target: type[T], **options: Unpack[_Keywords]) -> type[T]: ...
@overload
def script(target: PlainFunction[P, T], **options: Unpack[_Keywords]) -> TypedFunction[P, T]: ...
@overload
def script(target: T, **options: Unpack[_Keywords]) -> T: ...
def script(
    target: Any,
    *,
    methods: Iterable[str] | None = None,
    example_inputs: Any = None,
    optimize: bool = True,
    require_native: bool = False,
    check_types: bool = True,
) -> Any:
    """Compile an object or a function. The original is not changed.

        fast = script(Model())
        fast(x)

    An instance gives a `ScriptModule`, and a function a `ScriptFunction`. A class, and anything
    already scripted, is given back: compiled code can use any class as it is.

    `methods` names entries besides `forward` and the `@export` methods. `example_inputs`, a tuple
    of arguments or `{method: tuple}`, specialises now and not on the first call. `optimize=False`
    runs through NumPy alone. `require_native` makes it an error to leave native code.
    `check_types=False` is for code whose annotations are untrue.
    """
    if is_disabled() and not _is_scripted(target):
        return left_callable(target, type(target))
    options = Options(optimize, require_native, check_types)
    return script_with(options, target, methods, example_inputs)


@collecting_rarely()
def script_with(
    options: Options, target: Any, methods: Iterable[str] | None = None, example_inputs: Any = None
) -> Any:
    """`script`, whether or not it is disabled."""
    if _is_scripted(target):
        return target
    target = unscripted(target)  # by `compile`
    names = [] if methods is None else checked_names(methods, "methods", "names")
    adopt_root(target, names)
    is_method = isinstance(target, MethodType) and is_model_class(type(target.__self__))
    if not (is_method or is_scriptable_function(target)):
        return _script_object(target, options, names, example_inputs)
    if methods is not None:
        found = "one method" if is_method else "a function"
        raise ArgumentError(f"`methods` is for scripting an object, but this is {found}")
    session = Session(options)
    if is_method:
        scripted = session.methods.method(target.__func__, session.convert(target.__self__))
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

    if isinstance(scripted, ScriptModule):
        scripted = main_entry(scripted)
    elif compiled := compiled_behind(scripted):
        return compiled.explain(*args, **kwargs)
    if not isinstance(scripted, ScriptCallable):
        if is_disabled():
            from recursive.report import Report

            name = getattr(scripted, "__qualname__", type(scripted).__qualname__)
            return Report(name, "runs as plain Python, because of `RECURSIVE_DISABLE`")
        expected = "a scripted module, method or function"
        raise ArgumentError(f"explain: expected {expected}, found {describe(scripted)}")
    return scripted.explain(*args, **kwargs)


def save(scripted: Any, file: File, extra_files: Mapping[str, str | bytes] | None = None) -> None:
    """Write a scripted module or function, with its state as it is now, to a path or binary file.

        save(script(Model()), "model.rsm", extra_files={"labels.txt": "cat\\ndog\\n"})

    A path is replaced only once the new archive is whole.
    """
    from recursive.api.compiling import compiled_behind

    if not issubclass(type(scripted), Handle) and compiled_behind(scripted):
        scripted = script(scripted)  # which serves every signature, as no one trace does
    archive.save(scripted, file, extra_files)


def _is_scripted(target: object) -> bool:
    return issubclass(type(target), (type, ScriptCallable, ScriptModule))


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
    if not (entries := entries_of(clone, methods)):
        raise _no_entry(record)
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
    is_method = any(map(callable, functions_in(member))) or inspect.ismethoddescriptor(member)
    if not (is_method or name in declared_overloads(cls)):
        public = public_methods(cls)
        hint = did_you_mean(str(name), public) or f"it has {', '.join(public) or 'none'}"
        raise CompileError(None, f"{option}: {record.place} has no method `{name}`", hint)


def _no_entry(record: ModuleRecord[Session]) -> CompileError:
    public = public_methods(type(record.target))
    listed = f"Its public methods are {', '.join(public)}" if public else "It has no public methods"
    message = f"{record.place} has no entry: no `forward`, `__call__` or `@export` method. {listed}"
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
