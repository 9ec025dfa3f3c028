"""Script modules, methods and functions: how Python reaches compiled code."""
