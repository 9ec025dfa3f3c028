"""The stream of random numbers of a `Generator`, a `RandomState` or `np.random` itself.

A draw cannot be undone, so each rule makes all its checks before it claims the stream.
"""

from __future__ import annotations

import functools
import inspect
from collections.abc import Callable, Sequence

import numpy as np
from numpy.random import Generator, RandomState

from recursive.annotations.types import FLOAT, INT, Scalar
from recursive.core.library.c_routines import stream_layout
from recursive.core.ops import routines
from recursive.core.rules.numpy import creation, indexing, views
from recursive.core.rules.numpy.notation import Term, call, loop, nest, term
from recursive.core.rules.numpy.operands import as_sizes, broadcast
from recursive.core.rules.registry import check_arguments, is_default, rule
from recursive.core.specialise.builder import Size
from recursive.core.specialise.context import Context
from recursive.core.specialise.symbols import Symbol, array_type, class_of, is_array, no_native_form


class Stream:
    def __init__(self, cx: Context, generator: Symbol, owner: type) -> None:
        if class_of(generator) is not owner or not stream_layout(owner):
            raise no_native_form("drawing from", generator)
        self.cx, self.is_legacy = cx, owner is RandomState
        self._generator = cx.ir.value(generator)

    def claim(self) -> None:
        ir = self.cx.ir
        ir.node(routines.CLAIM_STREAM, [self._generator, ir.exit_target()], name=routines.STREAM)

    def draw(self, kind: str, *highest: Size, type: Scalar = FLOAT) -> Term:
        ir, inputs = self.cx.ir, [self._generator, *highest]
        number = ir.emit(routines.DRAW, inputs, type, name=routines.STREAM, kind=kind)
        ir.deopt_state = None
        return Term(self.cx, number)

    def sample(
        self, size: Symbol, type: Scalar, formula: Callable[..., Term], *parameters: Term
    ) -> Symbol:
        """`formula` of each element of the parameters, in C order. A lone number has `type`."""
        cx = self.cx
        if is_default(size):
            sizes: Sequence[Size] = broadcast(cx, *(parameter.sizes for parameter in parameters))
            if not sizes:
                self.claim()
                return cx.ir.cast(formula(*parameters).value, type)
        else:
            sizes = as_sizes(cx, size)
        result = Term(cx, creation.allocate(cx, sizes, type.dtype))
        spread = [
            Term(cx, views.broadcast_to(cx, x.value, sizes)) if x.sizes else x for x in parameters
        ]
        self.claim()

        @nest(cx, sizes)
        def _(*at: Term) -> None:
            result[at] = formula(*(x[at] if is_array(x.symbol) else x for x in spread))

        return result.symbol

    def integers(self, size: Symbol, type: Scalar, lowest: Size, span: Size) -> Symbol:
        cx, ir = self.cx, self.cx.ir
        array = creation.allocate(cx, [] if is_default(size) else as_sizes(cx, size), type.dtype)
        self.claim()
        inputs = [array, self._generator, lowest, span]
        ir.node(routines.DRAW_INTEGERS, inputs, name=routines.STREAM)
        ir.deopt_state = None
        return ir.cast(indexing.first_element(cx, array), type) if is_default(size) else array

    def shuffle(self, vector: Term) -> None:
        self.cx.ir.guard(array_type(vector.value).writeable)
        self.claim()

        @loop(self.cx, 1, vector.sizes[0])
        def _(done: Term) -> None:
            i = term(self.cx, vector.sizes[0]) - done
            j = self.draw("position", i.index, type=INT)
            vector[i], vector[j] = vector[j], vector[i]

    def permutation(self, length: Size) -> Term:
        positions = call(self.cx, np.arange, length)
        self.shuffle(positions)
        return positions


def draws(name: str, *owners: type) -> Callable[[Callable[..., Symbol]], None]:
    """Declare the rule of a method, which takes the stream in place of the context and `self`."""

    def register(function: Callable[..., Symbol]) -> None:
        for owner in owners or (Generator, RandomState):
            rule(getattr(owner, name))(functools.partial(_on_stream, function, owner))

    return register


def _on_stream(
    function: Callable[..., Symbol], owner: type, cx: Context, /, *args: Symbol, **kwargs: Symbol
) -> Symbol:
    cx.ir.guard(bool(args))
    stream = Stream(cx, args[0], owner)
    check_arguments(inspect.signature(function), function.__name__[1:], args, kwargs)
    return function(stream, *args[1:], **kwargs)
