"""The functions that users call on a model, such as `script`, `freeze` and `grad`."""

import recursive.archive  # noqa: F401 (which lets scripted objects be saved and pickled)
