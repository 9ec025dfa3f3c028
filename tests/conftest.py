import os

# Every test compiles afresh, and none leaves anything in the user's cache.
os.environ["RECURSIVE_CACHE_DIR"] = ""
