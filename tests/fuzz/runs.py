"""Runs a program. Each run imports it anew, since it may change its own globals and classes."""

import contextlib
import signal
import sys
import types
import warnings

import numpy as np
from differential import Facts

import recursive
from recursive.archive.copies import INNER, OUTER
from recursive.slots import unwrap

_SIGNAL_INTERVAL = 0.001
_DATA = (int, float, np.generic, np.ndarray, list, dict)


class Run:
    """`model` starts as the plain object, and a route puts what it tests in its place."""

    def __init__(self, code, **names):
        self.module = types.ModuleType(code.co_filename.strip("<>"))
        vars(self.module).update(names)
        exec(code, vars(self.module))
        self.model, self.calls = self.module.Model(), self.module.calls()
        self.warnings = []
        """The messages of the last call."""
        self._history, self._is_in_handler = [], False

    def __enter__(self):
        sys.modules[self.module.__name__] = self.module
        return self

    def __exit__(self, *error):
        del sys.modules[self.module.__name__]

    def call(self, number, function=None, warning_action="ignore"):
        """The result and the exception of one call, of `forward` unless `function` is given."""
        result = error = None
        with warnings.catch_warnings(record=True) as caught, self._signals():
            warnings.simplefilter(warning_action)
            warnings.simplefilter("error", recursive.CompilerWarning)
            try:
                if between := getattr(self.module, "between", None):
                    between(self.module, self.model, number)
                result = (function or self.model.forward)(*self.calls[number])
            except Exception as raised:
                error = raised
        self.warnings = [str(warning.message) for warning in caught]
        return result, error

    def observe(self, number, function=None):
        """Make a call, and give all that can be seen after it."""
        result, error = self.call(number, function)
        self._history.append((self.calls[number], result))
        facts = Facts(error, self._label, self._identity)
        facts.add("self", self.model)
        for place, value in self._globals():
            facts.add(place, value)
        facts.add("arguments", [arguments for arguments, _ in self._history])
        facts.add("results", [result for _, result in self._history])
        return facts

    def forget(self):
        """Look no more at earlier calls, whose arrays a reloaded model no longer shares."""
        self._history = []

    def _globals(self):
        if self.module.ROUTE == "save":  # a loaded model has its own, which its results show
            return
        for owner in (self.module, self.module.State, self.module.Model):
            for name, value in vars(owner).items():
                if name[0] != "_" and isinstance(value, (*_DATA, self.module.State)):
                    yield f"{owner.__name__}.{name}", value

    def _identity(self, value):
        """Facts look behind a loaded module, where the caller's copy has an original."""
        is_module = isinstance(self.model, recursive.ScriptModule)
        marshaller = is_module and self.model.__record__.session.marshaller
        pair = marshaller and marshaller._copies.pairs[OUTER].get(id(value))
        return id(pair.sides[INNER] if pair else value)

    def _label(self, definition):
        is_ours = definition.__module__ == self.module.__name__
        return definition.__qualname__ if is_ours or self.module.ROUTE == "save" else definition

    @contextlib.contextmanager
    def _signals(self):
        if not hasattr(self.module, "on_signal"):
            yield
            return
        former = signal.signal(signal.SIGALRM, self._handle_signal)
        signal.setitimer(signal.ITIMER_REAL, _SIGNAL_INTERVAL, _SIGNAL_INTERVAL)
        try:
            yield
        finally:
            signal.setitimer(signal.ITIMER_REAL, 0)
            # One that is on its way would end the process if it had no handler.
            signal.signal(signal.SIGALRM, former or signal.SIG_IGN)

    def _handle_signal(self, *_):
        if self._is_in_handler:  # the timer may fire again meanwhile
            return
        self._is_in_handler = True
        try:
            self._answer(unwrap(self.model))
        finally:
            self._is_in_handler = False

    def _answer(self, model):
        if model.bell.answer():
            model.heard = model.count, model.total, model.rate, model.bias
            with contextlib.suppress(Exception):
                self.module.on_signal(model, np.ones(3))


def observe_plain(code, count):
    with Run(code) as run:
        return [run.observe(number) for number in range(count)]
