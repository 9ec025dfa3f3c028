"""Typed graphs to machine code."""
