"""The attributes, parameters and buffers of a model, eager or converted."""
