"""Generic graphs as Python's syntax trees, and as readable source."""
