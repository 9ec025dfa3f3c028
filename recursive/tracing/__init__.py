"""Record one run of Python code as a generic graph.

`tracers` stand for values, and report each operation to a `recording`, which writes the `tape`.
`state` hands tracers out for inputs and attributes, and `interception` for globals and closures.
`recorder` runs all that between a `snapshot` and its restoring, and compares its `outcomes` with
plain Python. What comes out is an ordinary function, which `trace` and `compile` script.
"""
