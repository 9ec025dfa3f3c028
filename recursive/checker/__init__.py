"""What a model's code does on every path, for `recursive check` and `recursive annotate`.

The compiler looks only at what is sure to run, or at one call. Here `inference` follows types
through all branches of the generic graphs, `profiling` adds what a real run shows, and `problems`
reports what is wrong. None of it affects compiled code.
"""
