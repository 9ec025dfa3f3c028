"""Which code and objects a program may reach, going by the names that it spells.

A member of a class, a module or an instance counts as reached once its owner is, and some code
that is reached spells its name. Each client says what an item leads to, and `Worklist` closes that.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator

from recursive.core.ir import Block, Graph, Node, Value
from recursive.core.ops import control, python


def arguments_of(graph: Graph) -> list[Value]:
    """The body's parameters, less the cells."""
    return graph.body.params[len(graph.free_variables) :]


def all_nodes(graph: Graph) -> Iterator[Node]:
    """The nodes of `graph`, and of every closure inside it."""
    for node in graph.body.walk():
        yield node
        if node.op is python.CLOSURE:
            yield from all_nodes(node.attrs["graph"])


def compiled_nodes(
    block: Block, means_is_scripting: Callable[[Value], bool], is_sure: bool = True
) -> Iterator[tuple[Node, bool]]:
    """As `all_nodes`, less those that `is_scripting()` keeps for plain Python.

    Each comes with whether it lies on no branch. `means_is_scripting` is asked about callees.
    """
    for node in block.nodes:
        yield node, is_sure
        blocks = node.blocks
        if node.op is python.CLOSURE:
            yield from compiled_nodes(node.attrs["graph"].body, means_is_scripting, False)
        truth = _truth(node.inputs[0], means_is_scripting) if node.op is control.IF else None
        if truth is not None:
            blocks = [blocks[not truth]]
            if blocks[0].terminator.op is not control.END:
                yield from compiled_nodes(blocks[0], means_is_scripting, is_sure)
                return
        is_entered = is_sure and node.op in (control.FOR, control.WITH)
        for inner in blocks:
            yield from compiled_nodes(inner, means_is_scripting, is_entered)
        if is_sure and blocks and any(part.op is control.RETURN for part in node.walk()):
            is_sure = False


def _truth(value: Value, means_is_scripting: Callable[[Value], bool]) -> bool | None:
    if (node := value.node) and node.op is python.NOT:
        inner = _truth(node.inputs[0], means_is_scripting)
        return None if inner is None else not inner
    return True if node and node.op is python.CALL and means_is_scripting(node.inputs[0]) else None
