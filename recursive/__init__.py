"""A compiler for ordinary Python classes written with NumPy."""
