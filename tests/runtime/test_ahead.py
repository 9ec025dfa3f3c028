"""Work that another thread may do first."""

import threading

from recursive.core.support.ahead import Ahead


def test_work_that_has_begun_is_waited_for():
    has_begun, may_end = threading.Event(), threading.Event()

    def work():
        has_begun.set()
        may_end.wait()
        return "done"

    ahead = Ahead(work, lambda run: threading.Thread(target=run).start())
    has_begun.wait()
    threading.Timer(0.01, may_end.set).start()
    assert ahead.take() == "done"


def test_work_that_has_not_begun_never_does():
    waiting, done = [], []
    ahead = Ahead(lambda: done.append(1), waiting.append)
    assert ahead.take() is None
    waiting.pop()()
    assert not done


def test_work_that_fails_is_left_to_the_caller():
    assert Ahead(lambda: 1 / 0, lambda run: run()).take() is None
