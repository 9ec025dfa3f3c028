"""Make a typed graph into one that its target can take. `driver.py` starts from a call."""
