"""What is known about the functions of NumPy, SciPy and the standard library."""
