"""Copy the user's objects for a script module, sharing what a copy would split."""
