"""The C header of an exported model. The user's names and text reach it only as names and text."""

from __future__ import annotations

import re
import textwrap
from collections.abc import Iterable, Sequence

from recursive.annotations.types import Array
from recursive.core.backends.c.interface import Port, dotted
from recursive.core.backends.c.library import INIT, MESSAGE, STATE, Library
from recursive.core.backends.c.machines import Machine
from recursive.core.backends.c.signatures import CSignature

_RESERVED = """
    alignas alignof and and_eq asm auto bitand bitor bool break case catch char char8_t char16_t
    char32_t class co_await co_return co_yield compl concept const const_cast consteval constexpr
    constinit continue decltype default delete do double dynamic_cast else enum explicit export
    extern false float for friend goto if inline int long mutable namespace new noexcept not not_eq
    nullptr operator or or_eq private protected public register reinterpret_cast requires restrict
    return short signed sizeof static static_assert static_cast struct switch template this
    thread_local throw true try typedef typeid typename typeof typeof_unqual union unsigned using
    virtual void volatile wchar_t while xor xor_eq
    complex errno i386 imaginary linux noreturn stderr stdin stdout unix
"""
"""Keywords of C and C++, and the usual macros that are not in capitals."""
_C_TYPES = {"bool": "bool", "float32": "float", "float64": "double"}

_TEMPLATE = """\
/* {title}
 *
 * Call {name}_{init} once for each state, and then the methods. They allocate nothing, and touch
 * only the state and their arguments. Each returns 0, or else a status for {name}_{message}.
 * Arrays are in C order. An output may be the same buffer as an input that is const.
 */
#ifndef RECURSIVE_MODEL_{name}_H
#define RECURSIVE_MODEL_{name}_H

#include <stdbool.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {{
#endif

/* {size:,} bytes, scratch memory included. A copy is an independent instance. */
typedef struct {name}_{state} {{
    int64_t opaque[{words}];
}} {name}_{state};

/* Sets the state to what it was when the model was exported. */
void {name}_{init}({name}_{state} *state);

/* What went wrong, and at which line of the Python source. The text is constant. */
const char *{name}_{message}(int status);

{methods}
#ifdef __cplusplus
}}
#endif

#endif
"""


def is_identifier(name: str) -> bool:
    return re.fullmatch(r"[A-Za-z_][A-Za-z0-9_]*", name) is not None


def is_reserved(name: str) -> bool:
    return name in _RESERVED.split() or re.fullmatch(r"u?int\w*_t", name) is not None


def header_of(name: str, library: Library, machine: Machine) -> str:
    details = ", ".join(filter(None, (machine.cpu, machine.abi)))
    target = f"{machine.triple} ({details})" if details else machine.triple
    return _TEMPLATE.format(
        title=_commented(f"Exported by recursive.to_native for {target}."),
        name=name,
        init=INIT,
        state=STATE,
        message=MESSAGE,
        size=library.state_bytes,
        words=-(-library.state_bytes // 8),
        methods="\n".join(_declaration(name, signature) for signature in library.signatures),
    )


def _declaration(name: str, signature: CSignature) -> str:
    ports, count = [*signature.inputs, *signature.outputs], len(signature.inputs)
    names = _parameter_names(ports, taken=["state", f"{name}_{STATE}"])
    lines = [_commented(signature.method.graph.qualified_name)]
    parameters = [f"{name}_{STATE} *state"]
    for position, (port, own) in enumerate(zip(ports, names, strict=True)):
        is_output, is_array = position >= count, isinstance(port.type, Array)
        role = "out" if is_output else "in and out" if port.is_written else "in"
        origin = f" (`{dotted(port.path)}`)" * (own != dotted(port.path))
        kind = port.type if is_array else port.type.dtype
        lines.append(_commented(f"  {own}: {role}, {kind}{origin}"))
        element = _C_TYPES.get(port.type.dtype.name, f"{port.type.dtype.name}_t")
        qualifier = "const " * (is_array and role == "in")
        parameters.append(f"{qualifier}{element} {'*' * (is_array or is_output)}{own}")
    comment = "/* " + "\n * ".join(lines) + "\n */"
    listed = ", ".join(parameter.replace(" ", "\0") for parameter in parameters)
    prototype = f"int\0{name}_{signature.method.name}({listed});"
    wrapped = textwrap.fill(prototype, 100, subsequent_indent="    ", break_long_words=False)
    return f"{comment}\n" + wrapped.replace("\0", " ") + "\n"


def _parameter_names(ports: Sequence[Port], taken: Iterable[str]) -> list[str]:
    """A name in capitals could be a macro, as `I` and `N` often are."""
    names = [*taken]
    for port in ports:
        name = re.sub(r"[^A-Za-z0-9]+", "_", dotted(port.path)).strip("_")
        name = name if name[:1].isalpha() else f"argument{name}"
        name += "_" * (name[0].isupper() or is_reserved(name))
        stem, number = name.rstrip("_"), 1
        while name in names:
            name = f"{stem}_{(number := number + 1)}"
        names.append(name)
    return names[len(names) - len(ports) :]


def _commented(text: str) -> str:
    """With nothing that could end a comment, open another, or join two lines."""
    printable = text.encode("unicode_escape").decode().replace("\\", "%")
    return re.sub(r"(?<=\*)(?=/)|(?<=/)(?=\*)|(?<=\?)(?=\?)", " ", printable)
