"""Types: what they are, how they join, and how hints and values map to them."""
