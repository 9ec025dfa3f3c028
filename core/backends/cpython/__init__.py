"""What only code inside a Python process needs: a plan's entry, its objects and its side exits.

`core/backends/c/` takes the place of this package in an object file for C.
"""
