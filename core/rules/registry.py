"""Finds the rule for a call of a library function.

A rule takes the context and then the call's arguments, and emits primitive ops. Its Python
signature says which it supports, and in what form. It is one atomic step: a failed guard makes the
base tier run the whole call, so a rule never has to word NumPy's errors, only to notice them. In
return it must not check anything after its first visible write.
"""

from __future__ import annotations

import contextlib
import functools
import importlib
import inspect
import math
import types
import warnings
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import field
from typing import Any, TypeVar

from recursive.annotations.identity import is_compiled_function
from recursive.annotations.lazy_dataclasses import dataclass
from recursive.core.ir import Value
from recursive.core.library import shipped_numpy as np
from recursive.core.library.facts import Fact, find
from recursive.core.objects.libraries import is_library, user_bases
from recursive.core.objects.mro import own_members
from recursive.core.specialise import symbols
from recursive.core.specialise.context import Context
from recursive.core.specialise.outcomes import Unsupported
from recursive.core.specialise.patterns import leaves
from recursive.core.specialise.symbols import NONE, Symbol, array_type, name_of, static_value
from recursive.core.support.remedies import Remedy

RuleT = TypeVar("RuleT", bound=Callable[..., Symbol | None])

_SCALAR_MEMBERS = frozenset(
    ("dtype", "itemsize", "ndim", "real", "shape", "size", "astype", "clip", "item")
) | {"all", "any", "max", "mean", "min", "sum"}
"""Those that a NumPy scalar shares with `ndarray`, and whose rules take either."""
_LITERALS = frozenset((bool, int, float, complex, str, bytes, types.NoneType))


@dataclass(frozen=True)
class _Rule:
    function: Callable[..., Symbol | None]
    forwards: bool
    forms: set[tuple[object, ...]] = field(default_factory=set)
    """The count of positional arguments and the keywords, of the calls that it has accepted."""

    @functools.cached_property
    def signature(self) -> inspect.Signature:
        return inspect.signature(self.function, eval_str=True)


_rules: dict[object, _Rule] = {}
_paths: dict[str, list[str]] = {}
"""Those among the keys of `_rules`, by their last names."""
_deferred: list[str] = []
Conversions = Mapping[object, Callable[[Context, Symbol, str], object]]
"""By a parameter's annotation: what the rule gets in place of the symbol, given its name too."""


def rule(*callees: object, forwards: bool = False) -> Callable[[RuleT], RuleT]:
    """Declare the rule of these functions, methods or attributes, or of those with these paths.

    A dict declares a family: the rule gets the value for the callee, before the context. A rule
    that returns nothing is of a function that returns None.

    Arguments arrive free of unions, and converted as their annotations ask. A rule that `forwards`
    gets them as they are, and is not atomic: it passes them on to user code.
    """

    def register(function: RuleT) -> RuleT:
        for callee in callees:
            if isinstance(callee, dict):
                for member, variant in callee.items():
                    rule(member, forwards=forwards)(functools.partial(function, variant))
            elif not _is_ours(function):
                _rules[callee] = _Rule(function, forwards)
            elif not _is_replacement(callee):
                _rules.setdefault(callee, _Rule(function, forwards))  # the user's may come first
            if isinstance(callee, str):
                _paths.setdefault(callee.rpartition(".")[2], []).append(callee)
        return function

    return register


def _is_ours(function: Any) -> bool:
    return str(getattr(function, "func", function).__module__).startswith("recursive.")


def _is_replacement(callee: object) -> bool:
    """Whether a rule has named a library's function, and got what the user put there."""
    return not (isinstance(callee, str) or (is_library(callee) and hasattr(callee, "__name__")))


def defer(modules: Iterable[str]) -> None:
    """Import these files of rules only once a library's function turns out to have no other."""
    _deferred.extend(modules)


def rules() -> Mapping[object, _Rule]:
    """Those of the modules that have been imported or deferred, as `rulebook` does for them all."""
    for module in _deferred:
        importlib.import_module(module)
    _deferred.clear()
    return _rules


def _declared_for(callee: object) -> _Rule | None:
    return _rules.get(callee) or (rules().get(callee) if _deferred and is_library(callee) else None)


def supported_member(owner: Symbol, name: str) -> object:
    """The descriptor under which the rule for a method or attribute is declared."""
    cls = symbols.class_of(owner)
    if issubclass(cls, np.generic) and name in _SCALAR_MEMBERS:
        cls = np.ndarray
    found = getattr(cls, name, None)
    is_member = isinstance(found, types.GetSetDescriptorType) or is_compiled_function(found)
    if not (is_member and (_is_pure(found) or _declared_for(found) or allows_python_call(found))):
        raise symbols.no_native_form(f"`.{name}` of", owner)
    return found


def allows_python_call(function: object) -> bool:
    """Whether a plan may call it through Python, where no rule fits the arguments."""
    name = getattr(function, "__name__", "")
    if isinstance(function, np.ufunc):  # as opposed to one that was made of the user's function
        return any(function is find(f"{module}.{name}") for module in ("numpy", "scipy.special"))
    if Fact.PYTHON_CALL.holds_for(function) or Fact.DRAWS.holds_for(function):
        return True
    owners = {*Fact.PYTHON_CALL.by_owner, *Fact.DRAWS.by_owner} - {"builtins"}
    is_owned = bool(name) and any(function is find(f"{it}.{name}") for it in owners)
    return is_owned and _declared_for(function) is not None


def apply(
    cx: Context,
    callee: object,
    args: Sequence[Symbol],
    kwargs: Mapping[str, Symbol],
    conversions: Conversions,
) -> Symbol | None:
    """The result of the call, or None if there is no rule for it."""
    if _is_pure(callee) and "key" not in kwargs:
        args = args if callee is len else cx.loader.foldable(args)
        if folded := fold(callee, args, kwargs):
            return folded
    if not (found := _rule_of(callee)):
        return None
    if "out" in kwargs and Fact.STORES_OUT.holds_for(callee):
        return _into(cx, callee, args, **kwargs)
    if (form := (len(args), *kwargs)) not in found.forms:
        check_arguments(found.signature, name_of(callee), [cx, *args], kwargs, Remedy.about(callee))
        found.forms.add(form)
    if (owner := getattr(callee, "__objclass__", None)) in (list, *symbols.DICTS):
        cx.ir.guard(issubclass(symbols.class_of(cx.member(args[0])), owner))
    if found.forwards:
        return found.function(cx, *args, **kwargs) or NONE
    with cx.atomically():
        keywords = {name: cx.concrete(value) for name, value in kwargs.items()}
        bound = found.signature.bind(cx, *map(cx.concrete, args), **keywords)
        for name, given in bound.arguments.items():
            if convert := conversions.get(found.signature.parameters[name].annotation):
                bound.arguments[name] = convert(cx, given, name)
        return found.function(*bound.args, **bound.kwargs) or NONE


def _into(
    cx: Context, callee: object, args: Sequence[Symbol], /, out: Symbol, **kwargs: Symbol
) -> Symbol | None:
    """Only where `out` is just like the result: otherwise each function has rules of its own."""
    with cx.atomically():
        result = cx.rules.apply(cx, callee, args, kwargs)
        if is_default(out := cx.member(out)):
            return result
        if not (
            result and symbols.is_array(result) and symbols.is_array(out) and _is_alike(result, out)
        ):
            raise Unsupported(f"this `out` of `{name_of(callee)}` has no native form")
        cx.ir.same_sizes(cx.ir.sizes(result), cx.ir.sizes(out))
        cx.rules.apply(cx, np.copyto, [out, result], {})
    return out


def _is_alike(result: Value, out: Value) -> bool:
    given, wanted = array_type(result), array_type(out)
    is_packed = wanted.layout.is_c_contiguous(wanted.shape)
    return is_packed and (given.dtype, given.rank) == (wanted.dtype, wanted.rank)


def check_arguments(
    signature: inspect.Signature,
    name: str,
    args: Sequence[object],
    kwargs: Mapping[str, Symbol],
    *remedies: Remedy,
) -> None:
    try:
        signature.bind(*args, **kwargs)
    except TypeError as error:
        raise Unsupported(f"this call of `{name}` has no native form: {error}", *remedies) from None


def _rule_of(callee: object) -> _Rule | None:
    if callee is None or isinstance(callee, str):
        return None
    if found := _declared_for(callee):
        return found
    paths = _paths.get(str(getattr(callee, "__name__", None)), ())
    return next((_rules[path] for path in paths if find(path) is callee), None)


def fold(
    callee: Any, args: Sequence[Symbol], kwargs: Mapping[str, Symbol] = symbols.NO_KEYWORDS
) -> Symbol | None:
    """Call a pure function now, if its arguments are known and it neither fails nor warns."""
    if not all(map(symbols.is_static, (*args, *kwargs.values()))):
        return None
    if any(map(runs_user_code, args)) or _varies_by_process(callee, [*args, *kwargs.values()]):
        return None
    values = [static_value(argument) for argument in args]
    with contextlib.suppress(Exception), warnings.catch_warnings(), np.errstate(all="raise"):
        warnings.simplefilter("error")
        result = callee(*values, **{name: static_value(value) for name, value in kwargs.items()})
        if not isinstance(result, np.ndarray | list | dict):
            return symbols.lift(result)
    return None


def _varies_by_process(callee: Any, args: Sequence[Symbol]) -> bool:
    """A string's hash is salted, and formatting may show an address or obey NumPy's options."""
    name = getattr(callee, "__name__", "").strip("_")
    classes = (symbols.class_of(leaf) for argument in args for leaf in leaves(argument))
    is_formatting = name == "format" or (
        name == "mod" and symbols.class_of(args[0]) in (str, bytes)
    )
    return name == "hash" or (is_formatting and not _LITERALS.issuperset(classes))


def runs_user_code(symbol: Symbol) -> bool:
    """Whether computing with a constant, such as a member of an enum, may call the user."""
    return any(
        name.startswith("__") and name not in ("__init__", "__new__") and not is_library(member)
        for leaf in leaves(symbol)
        for base in user_bases(symbols.class_of(leaf))
        for name, member in own_members(base).items()
        if isinstance(member, types.FunctionType)
    )


def _is_pure(callee: object) -> bool:
    if isinstance(callee, type) and issubclass(callee, np.number | np.bool):
        return True
    owner = getattr(callee, "__objclass__", None) or getattr(callee, "__self__", None)
    return owner is str or owner is math or Fact.PURE.holds_for(callee)


def home_of(callee: Any) -> str:
    """The name of the module that a function, a method or an attribute belongs to."""
    owner = getattr(callee, "__objclass__", None) or getattr(callee, "__self__", None) or callee
    if isinstance(owner, np.ufunc):
        return "numpy"
    return (
        owner.__name__ if type(owner) is types.ModuleType else str(getattr(owner, "__module__", ""))
    )


def has_rule(callee: object) -> bool:
    return _rule_of(callee) is not None


def is_written_in_python(function: types.FunctionType) -> bool:
    """Whether this is one of the library's algorithms, which are inlined like user code."""
    return str(function.__module__).startswith(f"{__package__}.")


def is_default(symbol: Symbol) -> bool:
    return symbols.is_constant(symbol, None)
