"""Write files so that a failure leaves no part of one behind."""

from __future__ import annotations

import contextlib
import os
import secrets
import stat
from collections.abc import Iterator
from typing import IO


@contextlib.contextmanager
def replacing(path: str) -> Iterator[IO[bytes]]:
    """A file that takes the place of `path` only once it is whole."""
    mode = os.stat(path).st_mode if os.path.exists(path) else None
    if mode is not None and not stat.S_ISREG(mode):  # a pipe or a device must not be replaced
        with open(path, "wb") as stream:
            yield stream
        return
    draft = os.path.join(os.path.dirname(path), f".{secrets.token_hex(8)}.partial")
    try:
        with open(draft, "xb") as stream:
            if mode is not None:
                os.chmod(draft, stat.S_IMODE(mode))
            yield stream
        os.replace(draft, path)
    except OSError as error:
        if error.filename == draft:
            error.filename = path
        raise
    finally:
        with contextlib.suppress(OSError):
            os.unlink(draft)
