"""What is compiled in place of a type checker's wrapper, which has no source or no native form.

    def forward(self, x):
        if not is_compiled(): return checker.original(self, x)
        check_arguments(checker, self, x)
        result = function(self, x)
        check_result(checker, result, self, x)
        return result

Each check runs the real wrapper round a stub, and so raises the checker's own errors. Native code
has guards instead wherever those prove that it would pass: see `rules/python/checkers.py`.
The first line is for the floor, which runs this as Python.
"""

from __future__ import annotations

import functools
import inspect
import itertools
import keyword
import linecache
import typing
import weakref
from collections.abc import Callable, Mapping
from contextvars import ContextVar
from inspect import Parameter
from types import CellType, FunctionType
from typing import Any

from recursive.annotations.hints import HintScope
from recursive.annotations.identity import Unique
from recursive.annotations.signatures import read_signature
from recursive.core.declarations import scope_of
from recursive.core.objects.checkers import STAND_IN, behind_checkers
from recursive.core.objects.introspection import captured_by, cells_of, weakly_cached

Args = tuple[Any, ...]

_BEARTYPE, _JAXTYPING = 1500, 15_000
"""About what one run of their checks takes here, in nanoseconds."""
_numbers = itertools.count(1)
_NO_RESULT = object()
_result: ContextVar[object] = ContextVar("result")
"""What the stub is to return."""


class _ArgumentsPassed(BaseException):
    """Stops a wrapper before it checks a result. It is no `Exception`, so none handles it."""


class Checker(Unique):
    """A wrapper's checks, apart from the function that it wraps."""

    def __init__(self, wrapper: FunctionType) -> None:
        function = behind_checkers(wrapper)
        annotated = inspect.unwrap(function)
        stub = functools.wraps(function, updated=())(lambda *args, **kwargs: _stub())
        self._rehearse, self._copy = _rewrap(wrapper, stub), _rewrap(wrapper, function)
        self._function = function
        has_defaults = function.__defaults__ or function.__kwdefaults__
        self.original = self._call if has_defaults else self._copy
        self.cost = _BEARTYPE if wrapper.__code__.co_filename.startswith("<") else _JAXTYPING
        scope = scope_of(annotated, None)
        self.signature = read_signature(annotated, scope)
        self.has_validators = any(
            _validates(it, scope) for it in annotated.__annotations__.values()
        )
        """Whether it tests more than declared types do: `Annotated[int, Is[...]]` or `type[C]`."""

    def run(self, result: object, args: Args, kwargs: Mapping[str, Any]) -> None:
        args, kwargs = self._without_defaults(args, kwargs)
        token = _result.set(result)
        try:
            self._rehearse(*args, **kwargs)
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
        """An entry passes them all on, but a checker tests only what its caller has passed."""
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
    return _define(wrapper, "*args, **kwargs", "*args, **kwargs")


def entry_for(wrapper: FunctionType) -> FunctionType:
    """For calls from Python. It has the parameters and the defaults that the function has now."""
    function = behind_checkers(wrapper)
    if hasattr(function, "__wrapped__"):  # whose decorator may take other arguments
        return stand_in_for(wrapper)
    parameters = inspect.signature(function).parameters.values()
    bare = [Parameter(it.name, it.kind) for it in parameters]
    known, listed = _entries(wrapper), str(inspect.Signature(bare))[1:-1]
    if listed not in known:
        passed = (f"{it}={it}" if it.kind is it.KEYWORD_ONLY else str(it) for it in bare)
        known[listed] = _define(wrapper, listed, ", ".join(passed))
    entry = known[listed]
    entry.__defaults__, entry.__kwdefaults__ = function.__defaults__, function.__kwdefaults__
    return entry


@weakly_cached
def _entries(wrapper: FunctionType) -> dict[str, FunctionType]:
    return {}


def _define(wrapper: FunctionType, parameters: str, passed: str) -> FunctionType:
    """Only names, which are identifiers, go into the text."""
    function, name = behind_checkers(wrapper), wrapper.__name__
    name = name if name.isidentifier() and not keyword.iskeyword(name) else "checked"
    lines = [
        f"def {name}({parameters}):\n",
        f"    if not _is_compiled(): return _checker.original({passed})\n",
        f"    _check_arguments(_checker, {passed})\n",
        f"    _result = _checked({passed})\n",
        f"    _check_result(_checker, _result, {passed})\n",
        "    return _result\n",
    ]
    if "return" not in wrapper.__annotations__:
        del lines[4]
    place = f"{function.__code__.co_filename}:{function.__code__.co_firstlineno}"
    path = f"<type checks {next(_numbers)} of {wrapper.__qualname__} at {place}>"
    namespace = {"__name__": STAND_IN, "_checked": function, "_checker": Checker(wrapper)}
    namespace.update(
        _check_arguments=check_arguments, _check_result=check_result, _is_compiled=is_compiled
    )
    defined: dict[str, FunctionType] = {}
    exec(compile("".join(lines), path, "exec", dont_inherit=True), namespace, defined)
    made = defined[name]
    made.__qualname__, vars(made)["__wrapped__"] = wrapper.__qualname__, function
    linecache.cache[path] = sum(map(len, lines)), None, lines, path
    weakref.finalize(made.__code__, linecache.cache.pop, path, None).atexit = False
    return made


def _stub() -> object:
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
    if isinstance(hint, str):
        return hint not in scope.expanding and _validates(scope.evaluate(hint), scope.within(hint))
    parts = () if typing.get_origin(hint) is typing.Literal else typing.get_args(hint)
    is_validator = type(hint).__module__.startswith("beartype.vale")
    is_of_subclass = typing.get_origin(hint) is type and bool(parts)
    return is_validator or is_of_subclass or any(_validates(part, scope) for part in parts)
