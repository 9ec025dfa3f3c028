"""Maths functions as inlinable, vectorisable code."""
