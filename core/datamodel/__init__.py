"""Python's data model, calling the compiled versions of the user's special methods."""
