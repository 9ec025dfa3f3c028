"""`script` shares a list that the model's code also reaches by an indirect route."""

import contextvars
import dataclasses
import sys

import pytest

import recursive

LOG = []
CURRENT = contextvars.ContextVar("current")


@dataclasses.dataclass
class Stamp:
    count: int = dataclasses.field(default_factory=lambda: len(LOG))


class Census:
    def __init__(self):
        self.count = len(LOG)

    @classmethod
    def take(cls):
        return cls()


class Writer:
    def __init__(self, log):
        self.log = log

    def forward(self):
        self.log.append(1)
        return self.count()


class ByFactory(Writer):
    def count(self):
        return Stamp().count


class ByClassmethod(Writer):
    def count(self):
        return Census.take().count


class ByContext(Writer):
    def count(self):
        return len(CURRENT.get())


class ByModule(Writer):
    def count(self):
        return len(sys.modules[__name__].LOG)


@pytest.mark.parametrize("cls", [ByFactory, ByClassmethod, ByContext, ByModule])
def test_the_list_stays_one_object(cls):
    LOG.clear()
    CURRENT.set(LOG)
    fast = recursive.script(cls(LOG))
    assert [fast(), fast()] == [1, 2]
