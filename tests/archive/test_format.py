"""The format is binding: old files load, and `docs/format.md` names all that is written."""

import inspect
import json
import pickle
import re
from pathlib import Path

import archive_kinds
import pytest
from archive_kinds import ALLOW, Everything, outcome
from archives import loaded, members_of, saved

import recursive
from recursive.archive import container, table
from recursive.archive.kinds import callables, declarations, library, values
from recursive.core.declarations import declared_checks
from recursive.core.frontend import support
from recursive.core.sandbox.names import SAFE

FIXTURES = Path(__file__).with_name("fixtures")
SPECIFICATION = Path(__file__).parents[2] / "docs" / "format.md"
USERS_NAMES = ("attributes", "declared", "keyword_defaults", "keywords", "members", "values")
"""The fields whose keys are not the format's."""


@pytest.fixture(scope="module")
def fresh():
    archive_kinds.calls = 0
    return saved(recursive.script(Everything(), optimize=False))


def manifest_of(data):
    return json.loads(members_of(data)["manifest.json"])


def words_of(node):
    """The names of the fields, and the values of those that choose among fixed words."""
    for part in node if type(node) is list else ():
        yield from words_of(part)
    for key, part in node.items() if type(node) is dict else ():
        yield key
        if key in ("kind", "form", "layout", "algorithm", "is", "role"):
            yield part
        elif key not in USERS_NAMES:
            yield from words_of(part)


@pytest.mark.parametrize("path", sorted(FIXTURES.glob("*.rsm")), ids=lambda path: path.name)
def test_archives_of_every_version_still_load(path):
    extra = {"expected.txt": None}
    module = recursive.load(path, extra, ALLOW)
    assert outcome(module) == extra["expected.txt"].decode()


def test_every_kind_behaves_as_in_python(fresh):
    assert outcome(loaded(fresh, allow=ALLOW)) == outcome(Everything())


def test_a_loaded_module_with_placeholders_is_saved_and_pickled_again(fresh):
    module = loaded(fresh, allow=ALLOW)
    copies = loaded(saved(module), allow=ALLOW), pickle.loads(pickle.dumps(module))
    assert [*map(outcome, copies)] == [outcome(module)] * 2


def test_this_version_has_a_fixture_with_every_kind_form_and_field(fresh):
    manifests = [
        manifest_of(it.read_bytes()) for it in FIXTURES.glob(f"v{container.VERSION}-*.rsm")
    ]
    objects = [record for manifest in manifests for record in manifest["objects"]]
    forms = {
        "declared": declarations._FORMS,
        "value": values._FORMS,
        "wrapper": callables._WRAPPERS,
    }
    assert {(it["kind"], it.get("form")) for it in objects} == {
        (kind, form) for kind in table.MAKERS for form in forms.get(kind, [None])
    }
    steps = {it["name"] for it in objects if it["kind"] == "step"}
    assert steps == library.STEPS.keys()
    assert set(words_of(manifest_of(fresh))) <= set(words_of(manifests))


def test_no_private_module_of_ours_is_named(fresh):
    assert not re.findall(rb'"recursive\.[^"]*', members_of(fresh)["manifest.json"])
    steps = {name for name, _ in inspect.getmembers(support, inspect.isfunction) if name[0] != "_"}
    assert steps == SAFE[support.__name__]
    assert library.STEPS.keys() == steps | SAFE[declared_checks.__name__]


def test_the_specification_names_all_that_is_written(fresh):
    specified = set(re.findall(r"`(\w+)`", SPECIFICATION.read_text()))
    assert set(words_of(manifest_of(fresh))) <= specified
