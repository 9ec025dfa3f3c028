"""Introspection that runs no user code, and the marks and protocols that stages share."""
