import gc

import pytest
from generic_graphs import graphs_from_source

import recursive.core.autodiff.derivative
import recursive.core.passes.legalise  # noqa: F401
from recursive.core.analysis.verifier import InvalidGraph, run_passes, verify
from recursive.core.ir import Attributes, Node, Op
from recursive.core.ops import control

TEXT = """
def f(xs, total):
    for x in xs:
        total += x
    return total
"""


def use_outside_its_block(loop):
    loop.parent.terminator.inputs = [loop.blocks[0].params[0]]


def jump_from_outside(loop):
    jump = loop.parent.terminator
    jump.op, jump.attrs = control.BREAK, {"target": loop}


def end_a_loop_body(loop):
    jump = loop.blocks[0].terminator
    jump.op, jump.attrs = control.END, {}


FAULTS = {
    "%x is used where it is not visible": use_outside_its_block,
    "is not inside its target": jump_from_outside,
    "cannot end the body of a loop": end_a_loop_body,
    "does not end with a jump": lambda loop: loop.blocks[0].nodes.pop(),
    "carries 0 values, not 1": lambda loop: setattr(loop.blocks[0].terminator, "inputs", []),
    "has blocks with": lambda loop: loop.blocks[1].add_param(),
    "is not the last node": lambda loop: loop.parent.append(Node(control.RAISE, [], loop.span)),
    "wrong about whether `return` uses it": lambda loop: loop.result.users.clear(),
    "has the attributes .*axis": lambda loop: loop.attrs.update(axis=0),
    "declares `target`": lambda loop: loop.blocks[0].terminator.attrs.clear(),
    "names another block": lambda loop: setattr(loop, "parent", None),
    "names another owner": lambda loop: setattr(loop.blocks[1], "owner", None),
    "names another node": lambda loop: setattr(loop.result, "node", None),
}


@pytest.mark.parametrize("problem", FAULTS)
def test_fault_is_named_and_shown(problem):
    graph = graphs_from_source(TEXT, "model.py")["f"]
    verify(graph)
    FAULTS[problem](graph.body.nodes[0])
    with pytest.raises(InvalidGraph, match=f"(?s){problem}.*graph f.*<-- here"):
        verify(graph)


def test_a_faulty_pass_is_named_only_if_the_switch_is_on(monkeypatch):
    def lose_the_return(graph):
        graph.body.replace_nodes(graph.body.nodes[:-1])

    with pytest.raises(InvalidGraph, match=r"after lose_the_return: .* does not end with a jump"):
        run_passes(graphs_from_source(TEXT, "model.py")["f"], lose_the_return)
    monkeypatch.delenv("RECURSIVE_VERIFY")
    run_passes(graphs_from_source(TEXT, "model.py")["f"], lose_the_return)


def test_the_attributes_that_have_types_are_those_that_ops_declare():
    ops = [it for it in gc.get_objects() if issubclass(type(it), Op)]
    declared = {key.removesuffix("?") for op in ops for key in op.attrs.split()}
    assert declared == Attributes.__optional_keys__
