"""Hand ports of the models. Each takes its weights and state from the NumPy model."""
