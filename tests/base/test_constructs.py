"""Generated code does what Python does, in the same order."""

import pytest
import python_constructs
from python_constructs import CASES, Log

from recursive.core.base.program import Program


def outcome(function, n):
    python_constructs.COUNTER = 0
    log = Log()
    try:
        return repr(function(log, n)), log
    except Exception as error:
        return type(error), log


@pytest.fixture(scope="module")
def program():
    return Program()


@pytest.mark.parametrize("case", CASES)
def test_construct_matches_python(program, case):
    compiled = program.entry(case)
    assert compiled.__code__ is not case.__code__
    for n in range(5):
        assert outcome(compiled, n) == outcome(case, n)
