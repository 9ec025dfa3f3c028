"""Lines with no native form, which a plan has Python run before it carries on.

    for i in range(n):                       for_range(%i):
        level += x[i]                          ...
        if i % 100 == 0:                       if ...:
            print(f"{i}: {level}")               python_call[stub](print, box(%i), box(%level))

The specialiser first meets such a line as a graph break. `choosing` then decides which of those are
better as calls, and has it start again. `outlining` makes the line a function of the base tier,
`emitting` calls that, and `exits` learns from the calls that end the plan's run.
`pulling` has Python advance a loop's iterator.
"""
