"""What the generated programs import."""

import functools

import numpy as np

import recursive


def data(seed, shape, dtype="float64", layout="C"):
    """Small integers or quarters, so that sums and products are exact in any order."""
    whole = _integers(seed, shape, 0 if dtype == "uint8" else -8)
    array = (whole / 4 if dtype.startswith("float") else whole).astype(dtype)
    if layout == "F":
        return np.asfortranarray(array)
    if layout == "strided":
        return np.repeat(array, 2, axis=-1)[..., ::2]
    if layout == "reversed":
        return array[::-1]
    if layout == "broadcast":
        return np.broadcast_to(array[:1], array.shape)
    array.flags.writeable = layout != "read-only"
    return array


@functools.cache
def _integers(seed, shape, lowest):
    return np.random.default_rng(seed).integers(lowest, 9, shape)


def weighted(value):
    flat = np.asarray(value).ravel()
    return (flat * (np.arange(flat.size) % 3 + 1.0)).sum()


def guarded_ratio(x, y):
    """The side that is not picked is infinite or NaN, and must add nothing to a gradient."""
    whole = np.floor(y)
    return np.where(whole != 0, x / whole, x)


@recursive.ignore
def outside(value):
    """Stays a Python call, and changes what native code may have been holding on to."""
    if isinstance(value, list):
        value.append(len(value))
    elif hasattr(value, "history"):
        value.count += 1
        value.bias = value.bias + 1
    return value


@recursive.ignore
def look(state, *values):
    """Notes all that native code should have written by now."""
    seen = state.count, state.total, state.rate, state.bias, state.history, state.table, state.last
    state.clock.write((seen, values))
    return state.count / 2


@recursive.ignore
def meddle(state, number):
    """Changes one of the things that native code may be holding on to."""
    match number % 9:
        case 0:
            state.count += 1
        case 1:
            state.rate = -state.rate
        case 2:
            state.bias = state.bias[::-1]
        case 3:
            state.bias[0] += 1
        case 4:
            state.history.append(0.5)
        case 5:
            state.table["a"] += 1
        case 6:
            state.flag, state.last = not state.flag, 1.5
        case 7:
            state.arrays.reverse()
    return 0.25


@recursive.ignore
def touch(state, value):
    """Changes its argument or keeps it, in turn."""
    state.clock.write(type(value).__name__)
    if len(state.clock.notes) % 3 == 0:
        state.clock.kept = None if callable(value) else value
    elif isinstance(value, list):
        value.reverse()
    elif isinstance(value, dict):
        value["b"] += 1
    elif isinstance(value, Pair):
        value.gain += 1
    elif isinstance(value, np.ndarray) and value.flags.writeable:
        value[:1] = 1
    elif callable(value):
        value(1)
    return value


@functools.cache
def cached(number):
    return number / 4


@recursive.ignore
def fickle(number):
    """Gives numbers of several types, or raises."""
    return (0.5, 2, np.float32(1.5))[number % 4]


class Clock:
    """Provokes a side exit at any chosen moment of a call, without changing its answer."""

    notes = ()

    def __init__(self):
        self.left = 0

    @recursive.ignore
    def write(self, text):
        """As a file's. What was written shows in the state."""
        self.notes += (str(text),)
        return len(self.notes) % 3

    def tick(self):
        """Zero, by way of an int past 64 bits when the time is up."""
        self.left -= 1
        return (self.left == 0) * 2**62 * 4 % 2


class Bell:
    """Holds a call in a loop until a signal handler has run, so that it runs at a known line."""

    def __init__(self):
        self.waits_left, self.is_waiting = 0, False
        self.in_array, self.in_attribute = np.zeros(1, int), 0
        self.answered_at = 0

    def wait(self):
        if self.waits_left > 0:
            self.waits_left -= 1
            self.is_waiting = True
            while self.is_waiting:
                self.in_array[0] += 1
                self.in_attribute += 1
            self.in_array[0] = self.in_attribute = self.answered_at = 0

    def answer(self):
        """For the handler: whether the call was waiting. It waits no longer.

        The array is always up to date, so it shows an attribute that is not.
        """
        trips = int(self.in_array[0])
        if not (self.is_waiting and trips):
            assert trips <= self.answered_at + 1, "the call and the handler disagree on a flag"
            return False
        assert trips - self.in_attribute in (0, 1), "the handler sees an old count"
        self.is_waiting, self.answered_at = False, trips
        return True


class Counted:
    def __init__(self, owner):
        self.owner = owner

    def __enter__(self):
        self.owner.count += 1

    def __exit__(self, kind, error, traceback):
        self.owner.total += 1
        return kind is ZeroDivisionError


class Pair:
    def __init__(self, gain, data):
        self.gain, self.data = gain, data

    def __add__(self, other):
        return Pair(self.gain + other.gain, other.data)

    def size(self):
        return self.gain * len(self.data)
