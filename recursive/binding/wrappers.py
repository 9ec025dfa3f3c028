"""Generate the function that Python calls on its way into compiled code.

It takes the calls that the native trampoline does not, so it too is hot. It has the callee's real
parameters, and tests each argument with one set lookup.
For `forward(self, x: float, y: NDArray[np.float32])` it is:

    def wrapper(self=MISSING, x=MISSING, y=MISSING, *extra, **unknown):
        if extra: refuse(self, extra)
        if unknown: refuse(self, unknown)
        is_sure = True
        if type(x) not in {float}: x = admit(self, "x", x); is_sure &= isinstance(x, float)
        if type(y) not in PLAIN: y = admit(self, "y", y)
        if not (is_sure and guards.run(self, x, y)): check(self, x, y)
        result = callee.run(self, x, y)
        return result if type(result) in plain else finish(result)
"""

from __future__ import annotations

import functools
import inspect
from collections.abc import Mapping
from inspect import Parameter
from types import CodeType, FunctionType
from typing import Any

import numpy as np

from recursive.annotations.declared import ANYTHING, ArrayOf, Declared
from recursive.annotations.signatures import Signature, Verbatim
from recursive.core.base.tracebacks import tidy
from recursive.core.objects.instances import PLAIN
from recursive.core.objects.mro import ABSENT

_MAX_PASSING = 128
_VARIADIC: dict[Any, str] = {Parameter.VAR_POSITIONAL: "*", Parameter.VAR_KEYWORD: "**"}

_RETURN = """\
if _recursive_type(_recursive_result) in _recursive_plain: return _recursive_result
if _recursive_type(_recursive_result) is _recursive_tuple:
    for _recursive_item in _recursive_result:
        if _recursive_type(_recursive_item) not in _recursive_plain: break
    else: return _recursive_result
return _recursive_finish(_recursive_result)"""

CALLEE = "_recursive_callee"
"""The global of a wrapper that holds its `CallSlot`. It may be replaced."""


class Expectation:
    """The arguments that one parameter accepts on the fast path."""

    def __init__(self, parameter: Parameter, declared: Declared) -> None:
        self.default = ABSENT if parameter.default is parameter.empty else parameter.default
        self.is_guarded = declared is not ANYTHING and not declared.goes_by_class
        """Whether its class does not tell if a value fits, so that guards have to."""
        self.is_left_to_guards = _is_of_numbers(declared)
        """Whether all that its guards pass needs no unwrapping."""
        self.sure = declared.sure_classes if declared.goes_by_class else (object,)
        self.passing = set(filter(self.is_sure_of, PLAIN | {list, dict}))
        """The classes that need no unwrapping, and no check but the guards. It only ever grows."""

    def is_sure_of(self, cls: type) -> bool:
        return issubclass(cls, self.sure)

    def learn(self, cls: type) -> None:
        """Instances of this class need no unwrapping."""
        if len(self.passing) < _MAX_PASSING and cls is not type(ABSENT) and self.is_sure_of(cls):
            self.passing.add(cls)


def _is_of_numbers(declared: Declared) -> bool:
    if not isinstance(declared, ArrayOf):
        return False
    return not (declared.admits_others or declared.takes(np.dtype(object)))


def make_wrapper(
    signature: Signature, has_receiver: bool, expected: Mapping[str, Expectation], **helpers: object
) -> FunctionType:
    """`helpers` are `refuse`, `admit`, `guards`, `check`, `callee`, `plain` and `finish`, as above.

    `admit` takes each argument that needs a closer look, and `ABSENT` for a missing one.
    """
    helpers.update(isinstance=isinstance, map=map, tidy=tidy, tuple=tuple, type=type)
    namespace: dict[str, Any] = {f"_recursive_{name}": it for name, it in helpers.items()}
    namespace.update(__name__=__name__, __file__=__file__)
    for index, expectation in enumerate(expected.values()):
        namespace[f"_recursive_passes_{index}"] = expectation.passing
        namespace[f"_recursive_sure_{index}"] = expectation.sure
        namespace[f"_recursive_default_{index}"] = expectation.default
    parameters = tuple(
        (name, it.kind, object not in expected[name].sure)
        for name, it in signature.python.parameters.items()
    )
    has_guards = any(it.is_guarded for it in expected.values())
    exec(_wrapper_code(parameters, has_receiver, has_guards), namespace)
    wrapper: FunctionType = namespace["_recursive_wrapper"]
    wrapper.__name__ = wrapper.__qualname__ = signature.name
    return wrapper


@functools.lru_cache(maxsize=1024)
def _wrapper_code(
    parameters: tuple[tuple[str, Any, bool], ...], has_receiver: bool, has_guards: bool
) -> CodeType:
    """Each parameter has a name, a kind, and whether its class is checked.

    Only the names, which are identifiers, go into the text.
    """
    has_receiver = has_receiver and bool(parameters) and parameters[0][1] not in _VARIADIC
    receiver = parameters[0][0] if has_receiver else "None"
    listed, body, passed = [], [], []
    for index, (name, kind, is_checked) in enumerate(parameters):
        admit = f"{name} = _recursive_admit({receiver}, {name!r}, {name})"
        if is_checked:
            admit += (
                f"; _recursive_is_sure &= _recursive_isinstance({name}, _recursive_sure_{index})"
            )
        if kind in _VARIADIC:
            passed.append(_VARIADIC[kind] + name)
            listed.append(Parameter(name, kind))
            items = name if kind is Parameter.VAR_POSITIONAL else f"{name}.values()"
            classes = f"_recursive_map(_recursive_type, {items})"
            unless_plain = f" and not _recursive_passes_{index}.issuperset({classes})"
            body.append(f"if {name}{'' if is_checked else unless_plain}: {admit}")
            continue
        passed.append(f"{name}={name}" if kind is Parameter.KEYWORD_ONLY else name)
        listed.append(Parameter(name, kind, default=Verbatim(f"_recursive_default_{index}")))
        if name != receiver:
            body.append(f"if _recursive_type({name}) not in _recursive_passes_{index}: {admit}")
    if has_guards or any(is_checked for *_, is_checked in parameters):
        values = ", ".join(name for name, *_ in parameters)
        fits = "_recursive_is_sure" + f" and _recursive_guards.run({values})" * has_guards
        body = ["_recursive_is_sure = True", *body, f"if not ({fits}): _recursive_check({values})"]
    refusals = []
    for kind, name in zip(_VARIADIC, ("_recursive_extra", "_recursive_unknown"), strict=True):
        if all(it.kind is not kind for it in listed):
            listed.append(Parameter(name, kind))
            refusals.append(f"if {name}: _recursive_refuse({receiver}, {name})")
    lines = [
        f"def _recursive_wrapper{inspect.Signature(sorted(listed, key=lambda it: it.kind))}:",
        *refusals,
        *body,
        f"try: _recursive_result = {CALLEE}.run({', '.join(passed)})",
        "except BaseException as _recursive_error: _recursive_tidy(_recursive_error); raise",
        *_RETURN.splitlines(),
    ]
    return compile("\n    ".join(lines), "<call from Python>", "exec")
