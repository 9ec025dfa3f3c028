"""Keeps a program's changes to NumPy's settings and to the warning filters from its caller.

Each call from Python runs in a scope, whose end puts the caller's settings back. What the program
left changed holds again in its next call, as it would in Python, unless the caller has changed
that setting in between.
"""

from __future__ import annotations

import threading
from collections.abc import Callable, Generator, Iterator
from contextlib import ExitStack, contextmanager
from types import GeneratorType
from typing import TYPE_CHECKING, Any

import numpy as np

from recursive.core.sandbox.guards import GuardRegistry
from recursive.core.sandbox.proxies import Forbidden

if TYPE_CHECKING:
    from recursive.core.sandbox.sandbox import Sandbox

GUARDS = GuardRegistry()

SWITCHES = frozenset(["__enter__", "catch_warnings", "set_printoptions", "setbufsize", "seterr"])
"""Code that names none of these, and yields in no `with`, leaves the settings as it found them."""

_MODES = ("divide", "over", "under", "invalid")


class Settings(threading.local):
    def __init__(self, may_change: threading.Event) -> None:
        self.may_change = may_change
        """Set once the program is known to have code that may leave a setting changed."""
        self.is_in_scope = False
        self.catching: dict[ExitStack, Forbidden] = {}
        """Each open `catch_warnings`, with the error for leaving it so."""
        self._left: dict[str, tuple[Any, Any]] = {}
        """For each setting that the last call left changed: the caller's value, and its own."""

    def run(self, callee: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
        """A call from Python. So is each step of a generator that it gives."""
        if self.is_in_scope or not self.may_change.is_set():
            return callee(*args, **kwargs)
        with self._scope():
            result = callee(*args, **kwargs)
        return stepwise(result, self.run) if type(result) is GeneratorType else result

    @contextmanager
    def _scope(self) -> Iterator[None]:
        callers, catching = _read(), len(self.catching)
        with np.errstate(), np.printoptions(**_printing(callers)):
            _write({key: own for key, (was, own) in self._left.items() if callers[key] == was})
            self.is_in_scope = True
            try:
                yield
            finally:
                self.is_in_scope = False
                self._left = {k: (callers[k], it) for k, it in _read().items() if it != callers[k]}
                refusals = [self._close_last() for _ in range(len(self.catching) - catching)]
        if refusals:
            raise refusals[-1]

    def _close_last(self) -> Forbidden:
        manager, refusal = self.catching.popitem()
        manager.close()
        return refusal


def stepwise(generator: Any, call: Callable[..., Any]) -> Generator[Any, Any, Any]:
    """The same generator, with each `send`, `throw` and `close` made by way of `call`."""
    step, argument = generator.send, None
    while True:
        try:
            item = call(step, argument)
        except StopIteration as stop:
            return stop.value
        try:
            step, argument = generator.send, (yield item)
        except GeneratorExit:
            call(generator.close)
            raise
        except BaseException as error:
            step, argument = generator.throw, error


def _read() -> dict[str, Any]:
    return {**np.geterr(), "bufsize": np.getbufsize(), **np.get_printoptions()}


def _printing(settings: dict[str, Any]) -> dict[str, Any]:
    return {key: it for key, it in settings.items() if key not in (*_MODES, "bufsize")}


def _write(changes: dict[str, Any]) -> None:
    if changes:
        settings = _read() | changes
        np.seterr(**{mode: settings[mode] for mode in _MODES})
        np.setbufsize(settings["bufsize"])
        np.set_printoptions(**_printing(settings))


# Guards for what changes the settings


@GUARDS.function("numpy:seterr", "numpy:set_printoptions", "numpy:setbufsize")
@GUARDS.member(np.errstate, "__enter__")
@GUARDS.member(type(np.printoptions()), "__enter__")
def _switch(sandbox: Sandbox, original: Any, /, *args: Any, **kwargs: Any) -> Any:
    if not sandbox.settings.is_in_scope:
        sandbox.require("numpy", f"call `{original.__name__}` where nothing would undo it")
    return original(*args, **kwargs)


@GUARDS.function("warnings:catch_warnings")
@contextmanager
def _catch_warnings(sandbox: Sandbox, original: Any, **options: Any) -> Iterator[Any]:
    if "module" in options:
        sandbox.require("warnings", "give `catch_warnings` a module to change")
    catching = sandbox.settings.catching
    with ExitStack() as manager:
        log = manager.enter_context(original(**options))
        if not sandbox.allows("warnings"):
            catching[manager] = Forbidden("leave `catch_warnings` open", "warnings")
            manager.callback(catching.pop, manager, None)
        yield log


@GUARDS.function("warnings:filterwarnings", "warnings:simplefilter")
def _filter_warnings(sandbox: Sandbox, original: Any, *args: Any, **kwargs: Any) -> None:
    if not sandbox.settings.catching:
        sandbox.require("warnings", "change the warning filters outside `catch_warnings`")
    original(*args, **kwargs)
