"""Compile methods to an object file that needs no Python and no heap.

`methods` specialises them, with the state that they keep between calls. `origins` and `bounds` find
what each value may point to and how large it may be, `storage` gives everything a place in the
state struct, and `library` writes the functions. Kernels and passes are those of the plans.
"""
