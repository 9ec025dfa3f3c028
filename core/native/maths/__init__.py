"""Maths functions as inlinable, vectorisable code."""

from recursive.core.native.emit import Reg


def call(name: str, x: Reg) -> Reg:
    return x.code.libm(name, x)
