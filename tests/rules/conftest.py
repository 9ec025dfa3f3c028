import pytest

from recursive.core.specialise.frames import Resume


@pytest.fixture
def side_exits(monkeypatch):
    taken, resume = [], Resume.__call__
    monkeypatch.setattr(Resume, "__call__", lambda *args: taken.append(args) or resume(*args))
    return taken
