"""Give each kernel a function of its own, which equal kernels of one module share."""

from __future__ import annotations

import math
from collections.abc import Callable, Hashable, Sequence
from typing import Any
from weakref import WeakKeyDictionary

from recursive.core.backends.llvm import ir
from recursive.core.backends.llvm.emit import VOID, Code, Pointer, Reg, Strided, new_function
from recursive.core.backends.llvm.kernels.axes import Axis

TINY = 16
"""Up to this many elements, a call costs about as much as the work."""
_MAX_INLINED = 100
"""Instructions."""
# Names, not functions, which would keep their module alive.
_names: WeakKeyDictionary[ir.Module, dict[Hashable, str]] = WeakKeyDictionary()


def call_kernel(
    code: Code,
    emit: Callable[..., None],
    arguments: Sequence[Any],
    *,
    name: str,
    key: Hashable = None,
    elements: float = math.inf,
    fresh: Pointer | None = None,
) -> None:
    """Call a function whose body is `emit(its_code, *arguments)`.

    The registers and pointers in `arguments` become parameters. All else in them is compiled in,
    and with `name` and `key` identifies the function. No other pointer reaches `fresh` memory.
    """
    passed: list[Reg | Pointer] = []
    numbers: dict[Hashable, int] = {}

    def number(value: Reg | Pointer) -> int:
        identity = id(value.ir), value.dtype
        if identity not in numbers:
            numbers[identity] = len(passed)
            passed.append(value)
        return numbers[identity]

    pattern = substitute(arguments, lambda value: (number(value), type(value), value.dtype))
    passed += code.inherited
    names, signature = _names.setdefault(code.module, {}), (name, key, pattern)
    if signature not in names:
        unique = code.module.get_unique_name(f"kernel.{name}")
        function = new_function(code.module, unique, VOID, [value.ir.type for value in passed])
        if fresh is not None:
            function.args[number(fresh)].attribute = "noalias"
        inner = code.callee(function)

        def parameter(value: Reg | Pointer) -> Reg | Pointer:
            return type(value)(inner, function.args[number(value)], value.dtype)

        emit(inner, *substitute(arguments, parameter))
        inner.give()
        is_inlined = elements <= TINY and function.length <= _MAX_INLINED
        function.attributes.add("alwaysinline" if is_inlined else "noinline")
        names[signature] = unique
    code.run(names[signature], *passed)


def substitute(item: Any, replace: Callable[[Reg | Pointer], Any]) -> Any:
    """`item`, with each register and pointer in it replaced."""
    match item:
        case Reg() | Pointer():
            return replace(item)
        case Axis(size, strides):
            return Axis(*substitute((size, strides), replace))
        case Strided(data, shape, strides):
            return Strided(*substitute((data, shape, strides), replace))
        case list() | tuple():
            return tuple(substitute(part, replace) for part in item)
    return item
