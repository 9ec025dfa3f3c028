"""Published models in plain NumPy. Only `python -m samples.hub` downloads their weights."""
