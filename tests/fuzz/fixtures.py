"""What the generated programs import."""

import numpy as np

import recursive


def data(seed, shape, dtype="float64", layout="C"):
    """Small integers or quarters, so that sums and products are exact in any order."""
    whole = np.random.default_rng(seed).integers(0 if dtype == "uint8" else -8, 9, shape)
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


@recursive.ignore
def outside(value):
    """Stays a Python call, and changes what native code may have been holding on to."""
    if isinstance(value, list):
        value.append(len(value))
    elif hasattr(value, "history"):
        value.count += 1
        value.bias = value.bias + 1
    return value


class Clock:
    """Provokes a side exit at any chosen moment of a call, without changing its answer."""

    def __init__(self):
        self.left = 0

    def tick(self):
        """Zero, by way of an int past 64 bits when the time is up."""
        self.left -= 1
        return (self.left == 0) * 2**62 * 4 % 2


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
