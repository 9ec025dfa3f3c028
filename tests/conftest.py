import os

import pytest

from recursive import sharing

# Every test compiles afresh, and none leaves anything in the user's cache.
os.environ["RECURSIVE_CACHE_DIR"] = ""


@pytest.fixture(autouse=True)
def _programs_of_its_own():
    sharing.forget()
