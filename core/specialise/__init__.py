"""Inference: a generic graph and real arguments to a typed graph."""
