"""The compiler's one lock. Running compiled code never needs it."""

import os
import threading

COMPILER = threading.RLock()
"""For all programs, since compiling in one may call another, and for what the process shares."""

# A child has only the thread that forked. Any other would leave the lock taken, and its work half
# done, so a fork waits for it.
if hasattr(os, "register_at_fork"):
    os.register_at_fork(
        before=COMPILER.acquire, after_in_parent=COMPILER.release, after_in_child=COMPILER.release
    )
