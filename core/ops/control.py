"""Control flow, shared by generic and typed graphs.

Early exits stay as jumps that carry values, because both targets have them: Python as `break`,
`continue` and `return`, and LLVM as branches.
"""

from recursive.core.ir import Effect, Op, Trait

CONSTANT = Op("constant", traits=Trait.CHEAP, attrs="value _label?")
"""`constant[value]`. With a `_label`, it only tells one of a few cases from the others."""
FILLER = Op("filler")
"""`filler()`: a value for a jump to carry in a place that will not be read."""

IF = Op("if", traits=Trait.CHEAP | Trait.OWNS_RESULT, attrs="_likely?")
"""`if(condition)` with two blocks. It tests the truth of `condition` once."""

FOR = Op("for", Effect.ANY)
"""`for(iterable, *initial)` with blocks `body(item, *carried)` and `exhausted(*carried)`.

`exhausted` is Python's `else`. Its `end`, or a `break`, gives the results.
"""

LOOP = Op("loop", traits=Trait.OWNS_RESULT, attrs="_trips?")
"""`loop(*initial)` with the block `body(*carried)`, repeated until a `break` gives the results."""

FOR_RANGE = Op("for_range", traits=Trait.OWNS_RESULT, attrs="parallel? _trips?")
"""`for_range(start, stop, *initial)` with blocks `body(counter, *carried)` and `exhausted`.

The counter, an `int` or an `int64`, rises by one, and `continue` does not pass it. Once it is no
less than `stop`, `exhausted` runs instead of the body. That sees the body's parameters, and leaves
by a jump such as `break`. Other steps are arithmetic on the counter. Typed graphs only.

With `parallel`, no iteration touches what another writes, so they may run at once. Each passes on
the work that threads could share of it, which no node uses.
"""

LOOPS = (LOOP, FOR_RANGE)
"""The loops of typed graphs."""
GENERIC_LOOPS = (FOR, LOOP)

SCAN = Op("scan", attrs="is_counted _label")
"""`scan[is_counted](start, stop, *initial)` with the block `body(counter, *carried)`.

What `passes/legalise/jumps.py` makes of any loop. The body ends with `end(goes_on, *carried)`. It
runs until `goes_on` is false, or a counted one reaches `stop`. The results are the counter's next
value and what is carried last. `_label` is that of the constant which stands for going on.
"""

SCOPE = Op("scope", traits=Trait.OWNS_RESULT)
"""One block that a `break` may leave from any depth: an inlined call. Typed graphs only."""

TRY = Op("try", Effect.ANY)
"""Blocks `body`, `handler(exception)`, `otherwise` and `cleanup`, always all four.

`body` passes its values to the parameters of `otherwise`. The `end` of `handler` or `otherwise`
gives the results. `handler` tests the exception itself and raises again what it does not catch.
`cleanup` is `finally`, and passes nothing. What `handler` or `cleanup` sees of the variables
assigned in the earlier blocks, it reads from cells.
"""

WITH = Op("with", Effect.ANY)
"""`with(manager)` with the block `body(entered)`. No results: the body may be cut short."""

END = Op("end", Effect.JUMPS, traits=Trait.CHEAP | Trait.FALLS_THROUGH)
"""`end(*values)` gives the owner's results. A loop's body ends with `continue` instead."""

BREAK = Op("break", Effect.JUMPS, attrs="target")
"""`break[target](*results)`, where `target` is the node that it leaves."""

CONTINUE = Op("continue", Effect.JUMPS, attrs="target")
"""`continue[target](*carried)`"""

RETURN = Op("return", Effect.JUMPS | Effect.CAPTURES, attrs="_paths? _phase? _types?")
"""`return(value)`. A method exported to C returns one value for each of its `_paths`."""

RAISE = Op("raise", Effect.JUMPS | Effect.ANY)
"""`raise()`, `raise(exception)` or `raise(exception, cause)`"""
