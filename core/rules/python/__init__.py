"""What Python's statements, builtins and standard library mean in primitive ops."""
