"""Typed graphs as steps that a user can follow, and those as pictures, for `explain` and dumps."""
