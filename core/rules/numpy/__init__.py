"""What NumPy's functions mean in primitive ops."""
