"""Loop nests over strided arrays."""
