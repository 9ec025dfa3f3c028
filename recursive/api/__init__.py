"""The functions that users call on a model, such as `script`, `freeze` and `grad`."""
