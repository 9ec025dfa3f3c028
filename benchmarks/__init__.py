"""Times `recursive` beside NumPy and hand ports. docs/performance.md gives the method."""
