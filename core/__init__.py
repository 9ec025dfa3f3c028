"""Compiles and runs Python functions over ordinary objects."""
