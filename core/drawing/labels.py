"""The user's names for values in a typed graph, and formulas for kernels: `sum(exp(a - b))`."""

from __future__ import annotations

import itertools
import string
from collections import Counter
from collections.abc import Iterator

from recursive.core.analysis.queries import constant_of
from recursive.core.ir import Node, Value
from recursive.core.ops import elementwise, kernels, objects

_SAME_OBJECT = (objects.UNBOX, objects.WIDEN, objects.NARROW)
_INFIX = {
    **{"add": "+", "subtract": "-", "multiply": "*", "divide": "/", "power": "**"},
    **{"floor_divide": "//", "remainder": "%", "bitwise_and": "&", "bitwise_or": "|"},
    **{"less": "<", "less_equal": "<=", "greater": ">", "greater_equal": ">="},
    **{"equal": "==", "not_equal": "!="},
}


def path_of(value: Value) -> str | None:
    """How the value is reached from the arguments, as in `self.layers[0].w`, if it is."""
    suffix = ""
    while node := value.node:
        if node.op is objects.LOAD_ATTRIBUTE:
            suffix = f".{node.attrs['name']}{suffix}"
        elif node.op in (objects.LOAD_ITEM, objects.LOOKUP):
            suffix = f"[{literal_of(node.inputs[1]) or '...'}]{suffix}"
        elif node.op not in _SAME_OBJECT:
            return None
        value = node.inputs[0]
    return value.variable and value.variable + suffix


def literal_of(value: Value) -> str | None:
    constant = constant_of(value)
    if type(constant) is str:
        return repr(constant)
    is_number = type(constant) in (bool, int, float) or type(constant).__module__ == "numpy"
    return str(constant) if is_number and getattr(constant, "ndim", 0) == 0 else None


def formula_of(kernel: Node) -> str:
    """Operands that have no name of the user's get letters, as does what is used twice."""
    (block,) = kernel.blocks
    paths = [path_of(_outside_tiles(value, kernel)) for value in kernel.inputs]
    letters = _letters(taken=paths)
    names = [
        path or literal_of(value) or next(letters)
        for path, value in zip(paths, kernel.inputs, strict=True)
    ]
    terms = dict(zip(block.params, names[len(names) - len(block.params) :], strict=True))
    uses = Counter(value for node in block.nodes for value in node.inputs)
    sums: set[Value] = set()
    statements = []
    for node in block.nodes[:-1]:
        operands = [terms[value] for value in node.inputs]
        if literal := literal_of(node.result):
            terms[node.result] = literal
            continue
        if _is_copy(node):
            terms[node.result] = operands[0]
            sums.update([node.result] if node.inputs[0] in sums else [])
            continue
        if symbol := _INFIX.get(node.op.name):
            bracketed = (f"({terms[v]})" if v in sums else terms[v] for v in node.inputs)
            term = f" {symbol} ".join(bracketed)
        else:
            name = str(node.result.type) if node.op is elementwise.CAST else node.op.name
            term = f"{name.removeprefix('np.')}({', '.join(operands)})"
        if uses[node.result] > 1:
            statements.append(f"{(letter := next(letters))} = {term}")
            term = letter
        elif symbol:
            sums.add(node.result)
        terms[node.result] = term
    element = terms[block.terminator.inputs[0]]
    return "; ".join([*statements, _whole(kernel, element, names)])


def _whole(kernel: Node, element: str, names: list[str]) -> str:
    if kernel.op is kernels.MAP_INTO:
        return f"{names[0]}[...] = {element}"
    if kernel.op is kernels.MAP_REDUCE:
        axes = kernel.attrs["axes"]
        axis = f", axis={axes[0] if len(axes) == 1 else tuple(axes)}"
        is_whole = len(axes) == kernel.attrs["over"].rank
        return f"{kernel.attrs['reduction'].name}({element}{'' if is_whole else axis})"
    return f"copy({element})" if element in names else element


def _is_copy(node: Node) -> bool:
    return node.op is elementwise.CAST and node.inputs[0].type == node.result.type


def _outside_tiles(value: Value, user: Node) -> Value:
    block = user.parent
    if block and block.owner and block.owner.op is kernels.TILES and value in block.params:
        return block.owner.inputs[1 + block.params.index(value)]
    return value


def _letters(taken: list[str | None]) -> Iterator[str]:
    names = itertools.chain(string.ascii_lowercase, (f"t{n}" for n in itertools.count()))
    return (name for name in names if name not in taken)
