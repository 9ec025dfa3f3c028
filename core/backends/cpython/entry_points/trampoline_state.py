"""The layout of the state that a trampoline's Python side shares with its machine code."""

import enum

MAX_PARAMETERS = 32


class StateItem(enum.IntEnum):
    """The items of a trampoline's list."""

    TARGET, OTHERWISE, ASSUMPTIONS, PARAMETERS, OUTDATED, FINISH, PLAIN, NUMBERS = range(8)
    MARSHALLER, FAIL = 8, 9


class Number(enum.IntEnum):
    FIRST_POSITIONAL, POSITIONAL_END, MATCHER, GUARDS, REST, NAMED, PASSED_CLASSES = range(7)
    """`REST` and `NAMED` are the places of `*args` and `**kwargs`, or -1.

    The last is followed by the class that each parameter has last let pass, and the result.
    """
