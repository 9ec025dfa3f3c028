"""Plain NumPy models, none of which needs the compiler in order to run."""
