"""Native loops over iterators that only Python can advance, such as a progress bar or a generator.

    for i in tqdm(range(n)):            loop:
        level += x[i]                     %item = python_call[next](%items, END)
                                          %head = deopt_state(put_back(%item), ...)
                                          if same(%item, END): break
                                          %i = unbox(%item, %head)

Such a loop is first a graph break. The residual code then makes it a region by itself, and lends
that the iterator. An item of a new type is put back, and the base tier finishes the loop.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace
from typing import Any

from recursive.annotations.types import DYNAMIC, Instance
from recursive.core.analysis.liveness import ResumeAt
from recursive.core.base.call_profile import VERSION
from recursive.core.ir import Value
from recursive.core.objects.iterators import END, LentIterator, can_lend
from recursive.core.rules import Context, Symbol, Unsupported, python_calls
from recursive.core.rules.into_python import choosing, emitting, exits, results
from recursive.core.specialise import iteration, symbols
from recursive.core.specialise.boxing import Boxer
from recursive.core.specialise.context import RolledLoop
from recursive.core.specialise.flow import Label
from recursive.core.specialise.frames import Resume
from recursive.core.specialise.symbols import Built
from recursive.core.support.remedies import Remedy

_COST = 110
"""In nanoseconds: what the call adds to Python's own."""
Head = Callable[[Symbol], None]


def iterate(cx: Context, iterable: Symbol, body: iteration.Body, head: Head) -> None:
    """As `iteration.iterate`, for a `for` statement."""
    if isinstance(iterable, Value) and iterable.type == Instance(LentIterator):
        return _pull(cx, iterable, body, head)
    site = cx.frame.function.call_profile.site(cx.frame.node)
    try:
        return iteration.iterate(cx, iterable, body, head)
    except Unsupported:
        may_borrow = cx.target.keeps_objects and not (cx.sandbox or choosing.has_finalisers(cx))
        site.may_borrow |= may_borrow and can_lend(symbols.class_of(cx.member(iterable)))
        raise


def _pull(cx: Context, lent: Value, body: iteration.Body, head: Head) -> None:
    ir, profile, place = cx.ir, cx.frame.function.call_profile, cx.site
    site = profile.site(cx.frame.node)
    for example in cx.loader.examples.get(lent, ()):
        site.form = results.widened(site.form, example.example)
    if site.is_refused or site.form in (None, DYNAMIC) or cx.is_atomic:
        raise Unsupported("this loop's items have no native form, or vary", Remedy.CONSUME)
    cx.assumptions.about_name(profile.version, VERSION)
    items = ir.load_attribute(lent, "items")

    def iteration_of(done: Label) -> None:
        head(lent)
        iteration.safepoint(cx)
        pointer = _next(cx, lent, items)
        cx.flow.branch(ir.is_object(pointer, END), lambda: cx.flow.jump(done), tuple)
        item = results.expect(cx, pointer, site.form, place)
        ir.deopt_state = None
        cx.rolled.append(RolledLoop(place, None, None))
        try:
            body(item, lent)
        finally:
            cx.rolled.pop()

    iteration.repeat(cx, iteration_of)


def _next(cx: Context, lent: Value, items: Value) -> Value:
    ir, frame = cx.ir, cx.frame
    (boxer := Boxer(ir, cx.heap)).write_back()
    made = {symbol: pointer for symbol, pointer in boxer.made.items() if emitting.is_new(symbol)}
    if not all(map(symbols.is_tuple, made)) or any(map(python_calls.has_lost_strides, boxer.made)):
        raise Unsupported("the iterator could see an object that the loop makes", Remedy.CONSUME)
    obstacle = Unsupported("Python advances this loop's iterator", Remedy.CONSUME)
    pointer = emitting.emit_call(
        cx, cx.graph_break(obstacle), next, [items, ir.pointer(END)], _COST
    )
    remaining = Built(LentIterator.put_back, (lent, pointer))
    frame.loops[frame.node] = replace(frame.loops[frame.node], remaining=remaining)
    resume = _AtHead(cx, recipe := emitting.Written(cx, made), pointer)
    ir.deopt_state = ir.new_deopt_state([*recipe.inputs], _resume=resume)
    emitting.guard_written(cx, boxer)
    return pointer


class _AtHead(Resume):
    """The iterator has raised, or given something new, or changed what the plan relies on."""

    def __init__(self, cx: Context, recipe: emitting.Written, item: Value) -> None:
        self._profile = cx.frame.function.call_profile
        self._site = self._profile.site(cx.frame.node)
        super().__init__(cx.frames, ResumeAt.LOOP_HEAD, recipe, item, (), ())

    def outcome(self, error: BaseException | None, item: Any) -> Callable[[], Any]:
        site = self._site
        if not error and item is not END:
            site.exits += 1
            if (form := results.widened(site.form, item)) != site.form:
                site.form = form
                self._profile.revise()
            if site.exits >= exits.MAX_EXITS:
                exits.refuse(self._profile, site)
        return super().outcome(error, None)
