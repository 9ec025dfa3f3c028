import os
import signal

import pytest

from recursive.binding import sharing

# Every test compiles afresh, and none leaves anything in the user's cache.
os.environ["RECURSIVE_CACHE_DIR"] = ""
os.environ["RECURSIVE_VERIFY"] = "1"


@pytest.fixture(autouse=True)
def _programs_of_its_own():
    sharing.forget()


@pytest.fixture
def interruptible():
    """A shell's background job ignores Ctrl-C, so a test that waits for one would never end."""
    inherited = signal.signal(signal.SIGINT, signal.default_int_handler)
    yield
    signal.signal(signal.SIGINT, inherited)
