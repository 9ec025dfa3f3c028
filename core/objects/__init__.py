"""What Python's objects, classes and functions say of themselves, read without running them."""
