"""Rewrites of typed graphs. `pipeline` lists them in order."""
