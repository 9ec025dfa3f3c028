"""Typed graphs to machine code.

The modules here are the groundwork: writing LLVM, holding values, control flow and scalars.
`arrays`, `kernels` and `maths` add the work on arrays. The CPython and C back ends build on it.
"""
