"""Ways for a model to leave Python. `docs/export.md` describes them.

The rest of the package is imported on first use, to keep `import recursive` quick.
"""
