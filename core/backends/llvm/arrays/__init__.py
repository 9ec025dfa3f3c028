"""Lower the ops on arrays: choose memory, bands and threads, and leave the loops to `kernels`."""
