"""Looking inside nested containers."""

from types import SimpleNamespace

from recursive.core.objects.instances import containers_in, with_nested


def ids(values):
    return sorted(map(id, values))


def test_a_value_comes_with_all_that_is_not_plain_inside_it():
    outer = [1, inner := {"a": (namespace := SimpleNamespace(b=(leaf := object())))}]
    outer.append(outer)
    assert ids(with_nested(outer)) == ids([outer, inner, namespace, leaf])
    assert ids(containers_in(outer)) == ids([outer, inner, namespace])


def test_what_is_no_container_has_nothing_inside():
    assert list(with_nested("ab")) == ["ab"]
    assert not list(containers_in("ab"))
