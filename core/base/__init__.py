"""The base tier: graphs run as generated Python, calling NumPy by name."""
