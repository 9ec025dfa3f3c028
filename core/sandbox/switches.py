"""Guards for what changes the settings of the process. `settings.py` undoes such changes."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

import numpy as np

from recursive.core.sandbox import guards
from recursive.core.sandbox.refusal import Forbidden

if TYPE_CHECKING:
    from recursive.core.sandbox.sandbox import Sandbox


@guards.function("numpy:seterr", "numpy:set_printoptions", "numpy:setbufsize")
@guards.member(np.errstate, "__enter__")
@guards.member(type(np.printoptions()), "__enter__")
def _switch(sandbox: Sandbox, original: Any, /, *args: Any, **kwargs: Any) -> Any:
    if not sandbox.settings.is_in_scope:
        sandbox.require("numpy", f"call `{original.__name__}` where nothing would undo it")
    return original(*args, **kwargs)


@guards.function("warnings:catch_warnings")
@contextlib.contextmanager
def _catch_warnings(sandbox: Sandbox, original: Any, **options: Any) -> Iterator[Any]:
    if "module" in options:
        sandbox.require("warnings", "give `catch_warnings` a module to change")
    catching = sandbox.settings.catching
    with contextlib.ExitStack() as manager:
        log = manager.enter_context(original(**options))
        if not sandbox.allows("warnings"):
            catching[manager] = Forbidden("leave `catch_warnings` open", "warnings")
            manager.callback(catching.pop, manager, None)
        yield log


@guards.function("warnings:filterwarnings", "warnings:simplefilter")
def _filter_warnings(sandbox: Sandbox, original: Any, *args: Any, **kwargs: Any) -> None:
    if not sandbox.settings.catching:
        sandbox.require("warnings", "change the warning filters outside `catch_warnings`")
    original(*args, **kwargs)
