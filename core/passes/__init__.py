"""Analyses and rewrites of typed graphs."""
