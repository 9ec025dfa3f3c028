"""What classes and functions declare: constants, types and overloads."""
