"""Look-ups along the MRO agree with Python's own, and run no descriptor."""

from recursive.core.objects import mro


class Root:
    shared = "root"

    @property
    def computed(self):
        raise AssertionError


class Left(Root):
    shared = "left"


class Right(Root):
    shared = "right"


class Diamond(Left, Right):
    pass


def test_the_nearest_definition_wins():
    assert mro.class_member(Diamond, "shared") == Diamond.shared
    assert mro.class_members(Diamond)["shared"] == Diamond.shared
    assert mro.class_member(Diamond, "computed") is vars(Root)["computed"]
    assert mro.nearest_base(Diamond, {Root, Right}) is Right


def test_members_of_the_metaclass_are_absent():
    assert mro.class_member(Diamond, "mro") is mro.ABSENT


def test_super_goes_on_to_a_sibling():
    assert mro.super_member(Diamond, "shared", Left) == super(Left, Diamond()).shared
    assert mro.super_member(Diamond, "shared", Root) is mro.ABSENT


def test_overridden_members_are_listed_in_order():
    assert list(mro.definitions(Diamond, "shared")) == ["left", "right", "root"]
    assert ("shared", "root") in mro.all_members(Diamond)
