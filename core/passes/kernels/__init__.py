"""The passes that make kernels of the work on arrays, and shape them for the cache and threads."""
