"""What is compiled in place of a type checker's wrapper, which has no source or no native form.

    def forward(self, x):
        if not is_compiled(): return checker.original(self, x)
        check_arguments(checker, self, x)
        result = function(self, x)
        check_result(checker, result, self, x)
        return result

Each check runs the real wrapper round a dummy, and so raises the checker's own errors. Native code
has guards instead wherever those prove that it would pass: see `rules/python/checkers.py`.
The first line is for the floor, which runs this as Python. An archive gets a stand-in that needs no
checker: see `declared_checks.py`.
"""

from __future__ import annotations

import functools
import inspect
import itertools
import keyword
import linecache
import typing
import weakref
from collections.abc import Callable, Container, Iterator, Mapping
from contextvars import ContextVar
from inspect import Parameter
from types import CellType, FunctionType
from typing import Any

from recursive.annotations.declared import arrays_in
from recursive.annotations.hints import HintScope
from recursive.annotations.identity import Unique
from recursive.annotations.shapes import NamedSizes
from recursive.annotations.signatures import read_signature
from recursive.core.declarations import scope_of
from recursive.core.declarations.declared_checks import DeclaredChecks, check_declared
from recursive.core.objects.checkers import STAND_IN, STAND_IN_PATH, behind_checkers, is_beartypes
from recursive.core.objects.introspection import captured_by, cells_of, weakly_cached

Args = tuple[Any, ...]

_BEARTYPE, _JAXTYPING = 1500, 15_000
"""About what one run of their checks takes here, in nanoseconds."""
_ANY = "*args, **kwargs"
_numbers = itertools.count(1)
_OMITTED = ...
"""Takes the place of a default that must be told from the same value passed by a caller."""
_NO_RESULT = object()
_result: ContextVar[object] = ContextVar("result")
"""What the dummy is to return."""


class _ArgumentsPassed(BaseException):
    """Stops a wrapper before it checks a result. It is no `Exception`, so none handles it."""


class Checker(Unique):
    """A wrapper's checks, apart from the function that it wraps."""

    def __init__(self, wrapper: FunctionType) -> None:
        function = behind_checkers(wrapper)
        annotated = inspect.unwrap(function)
        dummy = functools.wraps(function, updated=())(lambda *args, **kwargs: _dummy_body())
        self._rehearse, self._copy = _rewrap(wrapper, dummy), _rewrap(wrapper, function)
        self._function, self._is_lazy = function, _is_lazy(wrapper)
        layers, scope = list(_layers(wrapper)), scope_of(annotated, None)
        has_jaxtyped = not all(map(is_beartypes, layers))
        self.cost = _JAXTYPING if has_jaxtyped else _BEARTYPE
        testers = [it for it in map(_tester_in, layers) if it]
        self.is_idle = not testers
        """As with `jaxtyped(typechecker=None)`."""
        settings = [it for it in map(_settings_of, testers) if it]
        takes_ints = all(it.is_pep484_tower for it in settings)
        self.checks = DeclaredChecks(read_signature(annotated, scope), takes_ints, has_jaxtyped)
        is_custom, hints = any(map(_changes_verdicts, settings)), annotated.__annotations__.items()
        self.opaque = [name for name, it in hints if is_custom or _validates(it, scope)]
        """The parameters, and `return`, of which it tests more than declared types tell."""
        takes_defaults = function is annotated and self._passes_defaults()
        self.original = self._copy if takes_defaults else self._call

    def refused_defaults(self) -> dict[str, object]:
        """Those that the checker would refuse from a caller, as in `rate: float = None`."""
        function, parameters = self._function, self.checks.signature.python.parameters.values()
        if self.is_idle or function is not self.checks.signature.function:
            return {}
        defaults = {it.name: it.default for it in parameters if it.default is not it.empty}
        stated = read_signature(_omitting(function, defaults), scope_of(function, None)).declared
        return {
            name: default
            for name, default in defaults.items()
            if default is not _OMITTED and self.checks.mismatch(stated[name], default, NamedSizes())
        }

    def _passes_defaults(self) -> bool:
        """Whether passing it the defaults is the same as leaving them out."""
        signature = self.checks.signature
        return not any(
            name in self.opaque
            or it.kind is it.KEYWORD_ONLY  # whose default can change in place
            or it.default is None  # which the declared type takes, whatever the annotation says
            or any(arrays_in(signature.declared[name]))
            or self.checks.mismatch(signature.declared[name], it.default, NamedSizes())
            for name, it in signature.python.parameters.items()
            if it.default is not it.empty
        )

    def run(self, result: object, args: Args, kwargs: Mapping[str, Any]) -> None:
        args, kwargs = self._without_defaults(args, kwargs)
        token = _result.set(result)
        try:
            started = self._rehearse(*args, **kwargs)
            if self._is_lazy:
                next(started)
        except _ArgumentsPassed:
            pass
        finally:
            _result.reset(token)

    def _call(self, /, *args: Any, **kwargs: Any) -> Any:
        args, named = self._without_defaults(args, kwargs)
        return self._copy(*args, **named)

    def _without_defaults(
        self, args: Args, kwargs: Mapping[str, Any]
    ) -> tuple[Args, Mapping[str, Any]]:
        """An entry fills in every default, but a checker tests only what its caller passed."""
        code, defaults = self._function.__code__, self._function.__defaults__ or ()
        if by_keyword := self._function.__kwdefaults__:
            kwargs = {k: it for k, it in kwargs.items() if it is not by_keyword.get(k, _NO_RESULT)}
        if not defaults or len(args) != code.co_argcount:
            return args, kwargs
        start = len(args) - len(defaults)
        given = [i for i, default in enumerate(defaults, start) if args[i] is not default]
        end = max((i + 1 for i in given if i < code.co_posonlyargcount), default=start)
        return args[:end], {**{code.co_varnames[i]: args[i] for i in given if i >= end}, **kwargs}


def is_compiled() -> bool:
    """As `is_scripting`, but it keeps no function from running as Python."""
    return False


def check_arguments(checker: Checker, /, *args: Any, **kwargs: Any) -> None:
    checker.run(_NO_RESULT, args, kwargs)


def check_result(checker: Checker, result: object, /, *args: Any, **kwargs: Any) -> None:
    checker.run(result, args, kwargs)


@weakly_cached
def stand_in_for(wrapper: FunctionType) -> FunctionType:
    """For calls from compiled code. It leaves the binding of arguments to the function."""
    return _define(wrapper, _ANY, _ANY)


def entry_for(wrapper: FunctionType) -> FunctionType:
    """For calls from Python. It has the parameters and the defaults that the function has now."""
    function = behind_checkers(wrapper)
    if hasattr(function, "__wrapped__"):
        return stand_in_for(wrapper)
    known, (listed, passed) = _entries(wrapper), parameters_of(function)
    if listed not in known or known[listed].__defaults__ is not function.__defaults__:
        known[listed] = _define(wrapper, listed, passed)
    entry = known[listed]
    entry.__defaults__, entry.__kwdefaults__ = function.__defaults__, function.__kwdefaults__
    return entry


def stand_in_to_store(wrapper: FunctionType, checker: Checker) -> FunctionType:
    """It gives the function the refused defaults itself, once the checks have passed."""
    checks, refused = checker.checks, checker.refused_defaults()
    if refused:
        wrapper = with_callee(wrapper, _omitting(behind_checkers(wrapper), refused))
    function = behind_checkers(wrapper)
    annotated = function if refused else checks.signature.function
    listed, passed = parameters_of(function)
    check = f"_check(_annotated, {checks.takes_ints}, {checks.shares_axes}"
    before, after = f"{check}, (), {passed})", f"{check}, (_result,), {passed})"
    if checker.is_idle:
        before = after = "pass"
    names: dict[str, object] = {"_check": check_declared, "_annotated": annotated}
    names |= {f"_default_{name}": default for name, default in refused.items()}
    filled = parameters_of(function, refused)[1]
    made = _assemble(wrapper, listed, filled, [before], after, names)
    if function is annotated:
        made.__defaults__, made.__kwdefaults__ = function.__defaults__, function.__kwdefaults__
    made.__name__, made.__doc__ = wrapper.__name__, wrapper.__doc__
    return made


@weakly_cached
def _entries(wrapper: FunctionType) -> dict[str, FunctionType]:
    return {}


def parameters_of(function: FunctionType, filled: Container[str] = ()) -> tuple[str, str]:
    """As a `def` lists them, and as a call passes them on, with the defaults of `filled` ones."""

    def passing(it: Parameter) -> str:
        value = f"(_default_{it} if {it} is ... else {it})" if it.name in filled else str(it)
        return f"{it}={value}" if it.kind is it.KEYWORD_ONLY else value

    if hasattr(function, "__wrapped__"):  # whose decorator may take other arguments
        return _ANY, _ANY
    bare = [Parameter(it.name, it.kind) for it in inspect.signature(function).parameters.values()]
    return str(inspect.Signature(bare))[1:-1], ", ".join(map(passing, bare))


def _define(wrapper: FunctionType, listed: str, passed: str) -> FunctionType:
    before = [
        f"if not _is_compiled(): return {_calling(wrapper, '_checker.original', passed)}",
        f"_check_arguments(_checker, {passed})",
    ]
    names = {"_check_arguments": check_arguments, "_check_result": check_result}
    others = {"_checker": Checker(wrapper), "_is_compiled": is_compiled}
    after = f"_check_result(_checker, _result, {passed})"
    return _assemble(wrapper, listed, passed, before, after, {**names, **others})


def _assemble(
    wrapper: FunctionType,
    listed: str,
    passed: str,
    before: list[str],
    after: str,
    names: Mapping[str, object],
) -> FunctionType:
    """Only names, which are identifiers, go into the text."""
    function, name = behind_checkers(wrapper), wrapper.__name__
    name = name if name.isidentifier() and not keyword.iskeyword(name) else "checked"
    body = [*before, f"_result = {_calling(wrapper, '_checked', passed)}"]
    checks_result = "return" in wrapper.__annotations__ and not _is_lazy(wrapper)
    body += [after] * checks_result + ["return _result"]
    path = f"{STAND_IN_PATH} {next(_numbers)} of {label_of(wrapper)}>"
    namespace = {"__name__": STAND_IN, "_checked": function, **names}
    made = define_from(name, listed, body, path, namespace)
    made.__qualname__, vars(made)["__wrapped__"] = wrapper.__qualname__, function
    weakref.finalize(made.__code__, linecache.cache.pop, path, None).atexit = False
    return made


def define_from(
    name: str, listed: str, body: list[str], path: str, namespace: dict[str, Any]
) -> FunctionType:
    """The frontend finds its source under `path`."""
    lines = [f"def {name}({listed}):\n", *(f"    {line}\n" for line in body)]
    defined: dict[str, FunctionType] = {}
    exec(compile("".join(lines), path, "exec", dont_inherit=True), namespace, defined)
    linecache.cache[path] = sum(map(len, lines)), None, lines, path
    return defined[name]


def with_callee(wrapper: FunctionType, callee: FunctionType) -> FunctionType:
    """A wrapper with the same checks, round another function."""
    made: Any = functools.wraps(wrapper)(_rewrap(wrapper, callee))
    inner = vars(wrapper)["__wrapped__"]
    made.__wrapped__ = callee if behind_checkers(inner) is inner else with_callee(inner, callee)
    return typing.cast(FunctionType, made)


def _omitting(fn: FunctionType, names: Container[str]) -> FunctionType:
    """A copy in which the defaults of these parameters are `_OMITTED`."""
    code, defaults = fn.__code__, fn.__defaults__ or ()
    pairs = zip(code.co_varnames[: code.co_argcount][::-1], defaults[::-1], strict=False)
    defaults = tuple(_OMITTED if name in names else it for name, it in pairs)[::-1]
    made = FunctionType(code, fn.__globals__, fn.__name__, defaults, fn.__closure__)
    by_keyword = (fn.__kwdefaults__ or {}).items()
    made.__kwdefaults__ = {name: _OMITTED if name in names else it for name, it in by_keyword}
    functools.update_wrapper(made, fn)
    del vars(made)["__wrapped__"]
    return made


def _calling(wrapper: FunctionType, callee: str, passed: str) -> str:
    return f"(yield from {callee}({passed}))" if _is_lazy(wrapper) else f"{callee}({passed})"


def _is_lazy(wrapper: FunctionType) -> bool:
    """`beartype` checks the arguments of a generator only when that is started."""
    return any(map(inspect.isgeneratorfunction, _layers(wrapper)))


def label_of(wrapper: FunctionType) -> str:
    code = behind_checkers(wrapper).__code__
    return f"{wrapper.__qualname__} at {code.co_filename}:{code.co_firstlineno}"


def _layers(wrapper: Any) -> Iterator[FunctionType]:
    while behind_checkers(wrapper) is not wrapper:
        yield wrapper
        wrapper = wrapper.__wrapped__


def _tester_in(layer: FunctionType) -> Any:
    """`jaxtyped` has its `typechecker` wrap a function with the same annotations."""
    if is_beartypes(layer):
        return layer
    inner = captured_by(layer).get("wrapped_fn_impl")
    return captured_by(inner).get("full_fn") if type(inner) is FunctionType else None


def _settings_of(tester: object) -> Any:
    return (getattr(tester, "__kwdefaults__", None) or {}).get("__beartype_conf")


def _changes_verdicts(settings: Any) -> bool:
    tower = {float, complex} if settings.is_pep484_tower else set()
    overridden = set(settings.hint_overrides) - tower
    raised = settings.violation_param_type, settings.violation_return_type
    return bool(overridden) or any(issubclass(it, Warning) for it in raised)


def _dummy_body() -> object:
    if (result := _result.get()) is _NO_RESULT:
        raise _ArgumentsPassed
    return result


def _rewrap(wrapper: FunctionType, callee: Callable[..., Any]) -> Callable[..., Any]:
    """A copy round another callee. `beartype` holds that as a default, and `jaxtyped` in cells."""
    if behind_checkers(wrapper) is wrapper:
        return callee
    inner = vars(wrapper)["__wrapped__"]
    replacement = _rewrap(inner, callee)

    def copy(fn: FunctionType) -> FunctionType:
        cells = cells_of(fn)
        for name, held in captured_by(fn).items():
            if held is inner:
                cells[name] = CellType(replacement)
            elif type(held) is FunctionType and held.__code__.co_name == "wrapped_fn_impl":
                cells[name] = CellType(copy(held))
        made = FunctionType(
            fn.__code__, fn.__globals__, fn.__name__, fn.__defaults__, (*cells.values(),)
        )
        defaults = (fn.__kwdefaults__ or {}).items()
        made.__kwdefaults__ = {name: replacement if it is inner else it for name, it in defaults}
        return made

    return copy(wrapper)


def _validates(hint: Any, scope: HintScope) -> bool:
    """Whether it has `Is[...]`, `type[C]`, a `PyTree`, or an axis given by an argument."""
    if isinstance(hint, str):
        return hint not in scope.expanding and _validates(scope.evaluate(hint), scope.within(hint))
    parts = () if typing.get_origin(hint) is typing.Literal else typing.get_args(hint)
    is_validator = type(hint).__module__.startswith("beartype.vale")
    is_of_subclass = typing.get_origin(hint) is type and bool(parts)
    is_tree = type(hint).__module__ == "jaxtyping._pytree_type"
    is_opaque = is_validator or is_of_subclass or is_tree or "{" in getattr(hint, "dim_str", "")
    return is_opaque or any(_validates(part, scope) for part in parts)
