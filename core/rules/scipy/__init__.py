"""What SciPy's functions mean in primitive ops."""
