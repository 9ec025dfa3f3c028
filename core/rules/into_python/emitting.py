"""The nodes of a call into Python.

    store_attribute[count](%self, %a)           what is pending
    %r = python_call[stub](%b, %c)              a safepoint, which reads the prologue again
    %after = deopt_state(%r, ...)               resumes just after the call
    guard(same(load_attribute[count](%self), %a), %after)
    %y = unbox(%r, %after)

An object that exists only while compiling is made for the call. If the plan goes on to use its own
copy, the object is only **lent**: Python must neither keep it nor change it.
"""

from __future__ import annotations

import collections
import functools
import operator
import sys
import types
import weakref
from collections.abc import Callable, Collection, Mapping, Sequence
from typing import Any, NoReturn, cast

from recursive.annotations.types import BOOL, DYNAMIC, Instance
from recursive.core.analysis.liveness import ResumeAt, free_values
from recursive.core.base.call_profile import VERSION, CallProfile, SiteProfile
from recursive.core.ir import Attributes, Value
from recursive.core.objects.instances import attributes, instance_dict
from recursive.core.ops import checks, objects, python, routines
from recursive.core.rules import Context, Symbol, Unsupported, python_calls
from recursive.core.rules.into_python import callees, exits, outlining, results
from recursive.core.specialise import calls, iteration, symbols
from recursive.core.specialise.boxing import Boxer, Recipe
from recursive.core.specialise.findings import GraphBreak, PythonCall
from recursive.core.specialise.flow import Label, Symbols
from recursive.core.specialise.frames import Resume
from recursive.core.specialise.heap import CONTENTS
from recursive.core.specialise.loading import peek
from recursive.core.specialise.outcomes import Restart
from recursive.core.specialise.symbols import MISSING, Built, Known, Record, is_built

_ITERATORS = (iteration.skip, iter, enumerate, zip, symbols.strict_zip, map, reversed)
_WATCHED = (*symbols.DICTS, collections.deque)
"""Their iterators notice a change."""
_STORE, _LENDING = 40, 1_500
"""In nanoseconds, for each pending write and each object on loan."""


def call_python(cx: Context, call: PythonCall) -> Symbols:
    """Stands for `call.nodes`, and gives the results of the first."""
    frame = cx.frame
    cx.assumptions.about_name(frame.function.call_profile.version, VERSION)
    if cx.activation.first_frame:
        cx.heap.keep_writes_in_memory()
    inputs = [frame.values[value] for value in free_values(call.nodes)]
    if cx.is_atomic and not (call.is_trap and call.candidate.is_unlikely):
        raise Unsupported("the base tier could not resume after the call")
    if call.is_trap:
        if not call.candidate.is_unlikely:  # no use finding the result of what cannot be a call
            _lends_objects(cx, call, inputs)
        _trap(cx, call, inputs)
    result = _call(cx, call, inputs)
    for node in call.nodes:
        frame.finished[node] = [result if node is call.nodes[-1] else MISSING] * len(node.results)
    return frame.finished.pop(call.nodes[0])


def _trap(cx: Context, call: PythonCall, inputs: Symbols) -> NoReturn:
    function = cx.frame.function
    resume: Resume
    if call.nodes and not cx.is_atomic:
        stub, recipe = outlining.stub_for(function, call.nodes), Recipe(cx.heap)
        resume = exits.Trap(
            cx, call, stub, recipe, Built(functools.partial, (Known(stub), *inputs))
        )
        live: Sequence[Value] = [*recipe.inputs]
    else:
        if not cx.ir.deopt_state:
            cx.deopt_state(ResumeAt.BEFORE)
        if not ((earlier := cx.ir.exit_target().node) and "_resume" in earlier.attrs):
            raise Unsupported("there is nowhere to go back to")
        site = function.call_profile.site(cx.frame.node)
        resume = exits.EarlyTrap(earlier.attrs["_resume"], function.call_profile, site)
        live = earlier.inputs
    state = cx.ir.new_deopt_state(live, _resume=resume, _write_back=resume.write_back)
    cx.ir.node(checks.EXIT, [state])
    cx.flow.jump(Label())  # a way out, so that the path is not taken to raise


def _call(cx: Context, call: PythonCall, inputs: Symbols) -> Symbol:
    ir, profile = cx.ir, cx.frame.function.call_profile
    site, is_lending = profile.site(call.nodes[0]), _lends_objects(cx, call, inputs)
    form = cast(results.Form, call.form)
    direct = None if is_lending or form == results.NOTHING else callees.direct(cx, call)
    callee, inputs, keywords, cost = direct or callees.by_stub(cx, call, inputs)
    function = callee if not is_lending else functools.partial(_lend, profile, site, callee)

    boxer = Boxer(ir, cx.heap)
    boxer.write_back()
    arguments = [*map(boxer.box, inputs)]
    made = {symbol: pointer for symbol, pointer in boxer.made.items() if is_new(symbol)}
    if is_lending:
        arguments.insert(0, ir.emit(python.TUPLE, [*made.values()], Instance(tuple)))
    cost += _LENDING * len(made) * is_lending
    pointer = emit_call(cx, call.candidate.graph_break, function, arguments, cost, keywords)

    resume = exits.AfterCall(
        cx, call, None if direct else callee, recipe := Written(cx, made), pointer
    )
    ir.deopt_state = ir.new_deopt_state([*recipe.inputs], _resume=resume)
    guard_written(cx, boxer)
    result = results.expect(cx, pointer, form, cx.site)
    ir.deopt_state = None
    return result


def emit_call(
    cx: Context,
    graph_break: GraphBreak,
    function: Callable[..., Any],
    arguments: Sequence[Value],
    cost: int,
    keywords: tuple[str, ...] = (),
) -> Value:
    """The `python_call` for the present node."""
    profile = cx.frame.function.call_profile
    attrs: Attributes = {
        "function": function,
        "keywords": keywords,
        "_graph_break": graph_break,
        "_runs_python": True,
        "_cost": cost + _STORE * len(cx.heap.pending()),
        "_changed": profile.changed,
        "_last_call": functools.partial(_last_call, profile, profile.site(cx.frame.node), function),
    }
    return cx.ir.emit(routines.PYTHON_CALL, arguments, DYNAMIC, **attrs)


def guard_written(cx: Context, boxer: Boxer) -> None:
    """Exit if Python has changed an attribute that was assigned for it."""
    for record, field in cx.heap.pending():
        if not symbols.is_missing(value := cx.heap.read(record, field)):
            now = cx.heap.load(record, field)
            cx.ir.guard(cx.ir.emit(objects.SAME, [now, boxer.box(value)], BOOL))


class Written(Recipe):
    """For after a call, when the assignments have been made and the objects exist."""

    def __init__(self, cx: Context, made: Mapping[Symbol, Value]) -> None:
        super().__init__(cx.heap)
        self._pointers = made

    def box(self, symbol: Symbol) -> Any:
        return super().box(self._pointers.get(symbol, symbol))

    def write_back(self) -> None:
        pass


def is_new(symbol: Symbol) -> bool:
    return isinstance(symbol, Record | Built) and not symbol.pointer


def _lends_objects(cx: Context, call: PythonCall, inputs: Symbols) -> bool:
    """Whether Python gets an object of which the plan still needs its own copy."""
    given, live, first = Recipe(cx.heap), Recipe(cx.heap), cx.frame.node
    given.write_back()
    for symbol in inputs:
        given.box(symbol)
    cx.frame.node = call.nodes[-1]
    try:
        frames = cx.frames[cx.activation.first_frame :]
        Resume(frames, ResumeAt.INSIDE, live, None, (), cx.activation.shared)
    finally:
        cx.frame.node = first
    if any(map(python_calls.has_lost_strides, given.made)):
        raise Unsupported("an empty array has strides that native code does not keep")
    shared = [symbol for symbol in live.made if symbol in given.made and is_new(symbol)]
    lent = [it for it in shared if isinstance(it, Record) or isinstance(it.maker, calls.Closure)]  # type: ignore[union-attr]
    _keep_lists_in_memory(cx, lent, live.made)
    if any(iteration.is_iterator(cx, symbol) for symbol in lent):
        raise Unsupported("Python would use an iterator that native code goes on with")
    if any(_is_iterator_that_watches(symbol, lent) for symbol in live.made):
        raise Unsupported("Python could change what a loop runs over")
    return bool(lent)


def _keep_lists_in_memory(cx: Context, lent: Sequence[Symbol], live: Collection[Symbol]) -> None:
    """Those that Python gets, and slices that are yet to be copied from what it could change."""
    lists = [
        symbol
        for symbol in live
        if isinstance(symbol, Record) and symbol.cls is list and not symbol.pointer
        if symbol in lent or is_built(cx.heap.read(symbol, CONTENTS), operator.getitem)
    ]
    if sum(cx.speculation.learn(cx.speculation.real_lists, it.place) for it in lists):
        raise Restart
    if lists:
        raise Unsupported("Python could change a list that native code has a copy of")


def _is_iterator_that_watches(symbol: Symbol, lent: Sequence[Symbol]) -> bool:
    """Whether it must be made before a change to what it runs over, which an exit would not do."""
    if not is_built(symbol, *_ITERATORS):
        return False
    watched = (*_WATCHED, list) if symbol.maker is reversed else _WATCHED
    sources = (it.parts[0] if is_built(it, *symbols.DICT_VIEWS) else it for it in symbol.parts)
    return any(
        callees.class_of_object(source) in watched and (source in lent or not is_new(source))
        for source in sources
    )


def _lend(
    profile: CallProfile, site: SiteProfile, stub: Callable[..., Any], made: Any, *arguments: Any
) -> Any:
    before = [*map(_snapshot, made)]
    result = stub(*arguments)
    if before != [*map(_snapshot, made)]:
        exits.refuse(profile, site)
    return result


def _snapshot(made: Any) -> object:
    """The plan keeps alive what it has put in the object, so identities are not used again."""
    if type(made) is types.CellType:
        held = [peek(made, "cell_contents")]
    elif type(made) in (tuple, list):
        held = made
    else:
        fields = made if type(made) is dict else attributes(made)
        held = [it for pair in fields.items() for it in pair]
    holders = sys.getrefcount(made), sys.getrefcount(instance_dict(made))
    return holders, weakref.getweakrefcount(made), type(made), [*map(id, held)]


def _last_call(
    profile: CallProfile, site: SiteProfile, function: Callable[..., Any], /, *args: Any, **kw: Any
) -> Any:
    """What the plan calls instead, once its calls have cost too much or are nested too deeply."""
    exits.refuse(profile, site)
    return function(*args, **kw)
