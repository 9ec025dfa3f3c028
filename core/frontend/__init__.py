"""Python source to graphs."""
