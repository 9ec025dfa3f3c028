"""What calls to NumPy, `math` and the builtins mean in terms of primitive ops."""
