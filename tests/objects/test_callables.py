"""The questions that the tracer, the checker and the command line ask about a callable."""

import numpy as np

import recursive
from recursive.core.objects.directives import unscripted
from recursive.core.objects.introspection import declared_parameters
from recursive.core.objects.libraries import is_foreign, is_library


def double(x, *, by=2):
    return by * x


def test_unscripted_gives_the_original_or_the_value_itself():
    assert unscripted(recursive.script(double)) is double
    assert unscripted(recursive.compile(double)) is double
    assert unscripted(double) is double


def test_a_function_with_no_signature_declares_no_parameters():
    assert list(declared_parameters(double)) == ["x", "by"]
    assert declared_parameters(max) == {}


def test_our_containers_are_foreign_though_they_are_no_library_code():
    assert is_foreign(recursive.Sequential) and not is_library(recursive.Sequential)
    assert is_foreign(np.ndarray)
    assert not is_foreign(double)
