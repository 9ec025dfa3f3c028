"""On-stack replacement: a long call leaves its quick code at a safepoint, for optimised code.

The quick code calls a **resumption** with every value that is live there, and returns its result.
That is the same function again, but for a new entry that leads to the middle:

    b7:                                   define ptr @resume(..., i64 %in.v9) {
      ; only in quick code:                 %home.v9 = alloca i64
      %r = call ptr %v20(..., i64 %v9)      store i64 %in.v9, ptr %home.v9
      ret ptr %r                            br label %b8

Each live value moves to the stack, as the loop may define it again, and LLVM puts it back in a
register. Arrays stay in the frame of the quick code, but each `Local` is copied.
"""

from __future__ import annotations

import itertools
import re
from collections.abc import Sequence
from typing import NamedTuple

from recursive.core.backends.llvm import ir
from recursive.core.backends.llvm.tiers import ONLY_QUICK

RESUME = "resume"

_VALUE, _LABEL = re.compile(r"%v\d+"), re.compile(r"%(b\d+)")
_TYPED = re.compile(r"(<[^>]*>|\{[^}]*\}|\w+) (%v\d+)")
_INCOMING = re.compile(r"\[(%v\d+), %(b\d+)\]")
_VARIABLE = re.compile(r"(%v\d+) = alloca ([^,]+)")


class Transfer(NamedTuple):
    block: ir.Block
    """It has only `unreachable`, and is to call `resumption`."""
    resumption: ir.Value
    onward: ir.Block
    """Where the quick code would go on. It has no phis."""


def write_transfers(function: ir.Function, transfers: Sequence[Transfer]) -> None:
    """Once the rest of `function` is complete."""
    live, values = _live_values(function), function.module.values
    for block, resumption, onward in transfers:
        bits = reversed(bin(live[onward.label]))
        passed = [value for value, bit in zip(values, bits, strict=False) if bit == "1"]
        arguments = ir.listed([*function.args, *(it for it in passed if it not in function.args)])
        result = f"{function.returns} %from.{onward.label}"
        call = f"%from.{onward.label} = call {function.returns} {resumption.reference}({arguments})"
        block.lines[:0] = ONLY_QUICK + call, f"{ONLY_QUICK}ret {result}"


def _live_values(function: ir.Function) -> dict[str, int]:
    """At the start of each block, a bit for the number of each value."""
    values, blocks = function.module.values, function.blocks
    used = {block.label: set(_VALUE.findall("\n".join(block.lines))) for block in blocks}
    for phi in (it for block in blocks for it in block.head if isinstance(it, ir.Phi)):
        for name, source in _INCOMING.findall(str(phi)):
            used[source].add(name)
    live, defined = dict.fromkeys(used, 0), dict.fromkeys(used, 0)
    for block in blocks:
        for number in (int(name[2:]) for name in used[block.label]):
            if (home := values[number].block) is not block:
                live[block.label] |= 1 << number
                defined[home.label] |= 1 << number
    steps = [
        (block.label, ~defined[block.label], _LABEL.findall(block.lines[-1]))
        for block in reversed(blocks)
    ]
    before = None
    while live != before:
        before = dict(live)
        for label, kept, successors in steps:
            for successor in successors:
                live[label] |= live[successor] & kept
    return live


def resumption(text: str, label: str) -> str:
    """The module, with `RESUME` in place of the function that has a transfer to `label`."""
    call = text.index(f"{ONLY_QUICK}%from.{label} = ")
    start, end = text.rindex("\ndefine ", 0, call) + 1, text.index("\n}", call)
    head, *body = text[start:end].split("\n")
    own = _VALUE.findall(head)
    passed = _TYPED.findall(text[text.index("(", call) : text.index("\n", call)])
    live = {name: type for type, name in passed[len(own) :]}
    parameters = [f"{type} {name}" for type, name in passed[: len(own)]]
    parameters += [f"{type} %in.{name[1:]}" for name, type in live.items()]

    entry, rest = ["start:"], []
    for line in body:
        if (variable := _VARIABLE.fullmatch(line)) and live.pop(name := variable[1], None):
            entry += line, f"%was.{name[1:]} = load {variable[2]}, ptr %in.{name[1:]}"
            entry.append(f"store {variable[2]} %was.{name[1:]}, ptr {name}")
        elif not line.startswith(ONLY_QUICK):
            rest.append(line)
    for name, type in live.items():
        entry += f"{_home(name)} = alloca {type}", f"store {type} %in.{name[1:]}, ptr {_home(name)}"
    entry.append(f"br label %{label}")

    returns, attributes = head[: head.index("@")], head[head.rindex(")") + 1 :]
    signature = f"{returns}@{RESUME}({', '.join(parameters)}){attributes}"
    declaration = "declare" + head.removeprefix("define").removesuffix("{")  # it calls its gate
    lines = declaration, signature, *entry, *_demoted(rest, live)
    return text[:start] + "\n".join(lines) + text[end:]


def _home(name: str) -> str:
    return f"%home.{name[1:]}"


def _demoted(body: Sequence[str], types: dict[str, str]) -> list[str]:
    """Store each of these values where it is defined, and load it wherever it is used."""
    blocks: dict[str, list[str]] = {}
    for line in body:
        if line.endswith(":"):
            lines = blocks[line[:-1]] = []
        else:
            lines.append(line)
    numbers = itertools.count()
    for_phis: dict[str, list[str]] = {label: [] for label in blocks}

    def loaded(name: str, into: list[str]) -> str:
        if name not in types:
            return name
        into.append(f"%use.{(number := next(numbers))} = load {types[name]}, ptr {_home(name)}")
        return f"%use.{number}"

    def incoming(found: re.Match[str]) -> str:
        return f"[{loaded(found[1], for_phis[found[2]])}, %{found[2]}]"

    def rewritten(lines: list[str]) -> list[str]:
        phis, others = list[str](), list[str]()
        for line in lines:
            name, equals, operation = line.rpartition(" = ")
            if operation.startswith("phi "):
                phis.append(_INCOMING.sub(incoming, line))
            else:
                operation = _VALUE.sub(lambda it: loaded(it[0], others), operation)
                others.append(name + equals + operation)
            if name in types:
                others.append(f"store {types[name]} {name}, ptr {_home(name)}")
        return phis + others

    blocks = {label: rewritten(lines) for label, lines in blocks.items()}
    return [
        line
        for label, (*steps, jump) in blocks.items()
        for line in (f"{label}:", *steps, *for_phis[label], jump)
    ]
