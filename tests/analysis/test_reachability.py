"""The summary of a function, and the search by names."""

import gc
import math
import weakref
from types import ModuleType

from recursive import is_scripting
from recursive.core.analysis.mentions import (
    Assignments,
    imported_by,
    mentions_of,
    with_module_members,
)
from recursive.core.analysis.reachability import compiled_nodes
from recursive.core.frontend import graph_of
from recursive.core.ops import python
from recursive.core.support.reachable import Worklist

COUNT = 0


def busy(model, x):
    global COUNT
    import math

    def inner():
        model.total = len(x)

    COUNT = isinstance(x, Worklist)
    del model.spare
    return inner, math.pi, ("quoted",)


def test_a_summary_covers_inner_functions():
    found = mentions_of(busy.__code__)
    assert set(found.globals) == {"isinstance", "Worklist", "len"}
    assert "len" in found.passed
    assert "Worklist" not in found.passed
    assert found.rebound_globals == {"COUNT"}
    assert (found.assigned, found.changed) == ({"total"}, {"total", "spare"})
    assert "quoted" in found.quoted
    assert not found.is_reflective
    assert math in imported_by(busy)


def test_a_summary_reads_past_the_first_256_names():
    namespace = {}
    exec("def f(x):\n" + "".join(f"    x.a{n} = g{n}\n" for n in range(300)), namespace)
    found = mentions_of(namespace["f"].__code__)
    assert list(found.globals) == [f"g{n}" for n in range(300)]
    assert found.assigned == {f"a{n}" for n in range(300)}


def test_a_summary_does_not_keep_its_code_alive():
    code = compile("one_of_a_kind.name", "<test>", "eval")
    mentions_of(code)
    watcher = weakref.ref(code)
    del code
    gc.collect()
    assert watcher() is None


def test_only_a_constant_name_keeps_getattr_from_being_reflective():
    assert mentions_of((lambda x, name: getattr(x, name)).__code__).is_reflective
    assert not mentions_of((lambda x: getattr(x, "a", None)).__code__).is_reflective


def test_a_constructor_creates_attributes_but_does_not_change_them():
    def __init__(self):
        self.fixed = 1

    assignments = Assignments([__init__, busy])
    assert assignments.may_create("fixed")
    assert not assignments.may_change("fixed")
    assert assignments.may_change("total")
    assert not assignments.may_create("spare")


def test_modules_of_the_user_are_opened_by_name():
    outer, inner = ModuleType("outer"), ModuleType("inner")
    vars(outer).update(inner=inner, unnamed="no")
    vars(inner).update(outer=outer, named="yes")
    found = with_module_members([outer, math], {"inner", "outer", "named", "pi"})
    assert list(found) == [outer, math, inner, "yes"]


def test_a_member_is_reached_whether_its_name_comes_before_or_after():
    pending = Worklist(key=str)
    pending.mention(["early"])
    for name in ("early", "late", "never"):
        pending.add_when_named(name, name.upper())
    reached = []
    for item in pending:
        reached.append(item)
        pending.mention(["late"])
        pending.add("EARLY")
    assert reached == ["EARLY", "LATE"]
    assert pending.waiting() == ["NEVER"]


def test_code_for_plain_python_is_left_out():
    def branching(x):
        first = x.sure
        if not is_scripting():
            return x.plain
        if first:
            return x.branch
        return x.after

    def is_test(callee):
        return callee.node.attrs["name"] == "is_scripting"

    nodes = compiled_nodes(graph_of(branching).body, is_test)
    read = {node.attrs["name"]: is_sure for node, is_sure in nodes if node.op is python.GETATTR}
    assert read == {"sure": True, "branch": False, "after": False}
