"""The normal form in which a typed graph is differentiated."""
