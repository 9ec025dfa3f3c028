"""What is not a sound archive gets an `ArchiveError` that names the cause."""

import errno
import io
import json
import os
import pickle
import zipfile

import numpy as np
import pytest
from archive_fuzzer import Specimen, run
from archives import loaded, members_of, saved, with_manifest, with_record, zipped

import recursive
from recursive import ArchiveError, ArgumentError, script
from recursive.archive import container


@pytest.fixture(scope="module")
def data():
    return saved(script(Specimen(), optimize=False))


def refused(data, cause):
    with pytest.raises(ArchiveError, match=cause):
        loaded(data)


def written_by(write):
    write(stream := io.BytesIO(), np.zeros(1))
    return stream.getvalue()


@pytest.mark.parametrize(
    ("contents", "cause"),
    [
        (b"", "empty"),
        (b"hello", "not a zip"),
        (pickle.dumps([1]), "a pickle"),
        (written_by(np.save), r"\.npy"),
        (written_by(np.savez), r"\.npz"),
        (zipped({"model/data.pkl": b"\x80"}), "PyTorch"),
        (zipped({"manifest.json": "{}"}), "another format"),
        (zipped({"manifest.json": "[]"}), "not a JSON object"),
        (zipped({"manifest.json": "{"}), "not valid JSON"),
        (zipped({"manifest.json": "[" * 100_000}), "nested past the limit"),
        (zipped({"manifest.json": "{}"}, zipfile.ZIP_BZIP2), "unknown method"),
        (zipped({"manifest.json": b" " * (1 << 23)}, zipfile.ZIP_DEFLATED), "zip bomb"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_foreign_file(contents, cause):
    refused(contents, cause)


def test_truncated_corrupted_and_newer(data):
    for length in (4, len(data) // 2, len(data) - 1):
        refused(data[:length], "truncated")
    for text in (b'"objects"', b"def forward", b'"data_offsets"', np.float32(2.5).tobytes()):
        at = data.index(text) + 1
        refused(data[:at] + b"_" + data[at + 1 :], "corrupted")
    refused(with_manifest(data, lambda m: m.update(version=3)), "version 3, which is newer")


def test_an_archive_that_has_been_zipped_again_loads(data):
    assert loaded(zipped(members_of(data), zipfile.ZIP_DEFLATED)).original_name == "Specimen"


def test_tensors_that_lie_about_their_size(data):
    def with_tensor(**tensor):
        header = json.dumps({"0": {"dtype": "U8", **tensor}}).encode()
        arrays = len(header).to_bytes(8, "little") + header
        return zipped({**members_of(data), "arrays.safetensors": arrays})

    refused(with_tensor(shape=[1 << 40], data_offsets=[0, 1 << 40]), "tensors claim")
    refused(with_tensor(shape=[1 << 40], data_offsets=[0, 0]), "size of its shape")
    refused(zipped({**members_of(data), "arrays.safetensors": b"\xff" * 9}), "header size")


@pytest.mark.parametrize(
    ("kind", "fields", "cause"),
    [
        ("array", {"shape": [1 << 40, 3]}, "out of bounds"),
        ("array", {"strides": [-12, 4]}, "out of bounds"),
        ("array", {"offset": 1 << 20}, "outside"),
        ("dtype", {"code": "|O"}, "cannot hold elements of object"),
        ("dtype", {"code": "f4,O"}, "not that of a dtype"),
        ("cells", {"size": 1 << 40}, "number of its items"),
        ("list", {"kind": "eval"}, "unknown kind"),
        ("tuple", {"items": [[1 << 20]]}, "does not exist"),
        ("instance", {"class": "os.system"}, "subclass of object"),
        ("seeds", {"pool_size": 1 << 30}, "outside"),
        ("bits", {"words": {"key": [1] * 624, "pos": 1 << 20}}, "outside"),
        ("bits", {"words": {"key": [0] * 624, "pos": 0}}, "not one that MT19937"),
        ("member", {"name": "__class__"}, "not a method"),
        ("module", {"state": {"members": {"__builtins__": None}}}, "no global can have"),
        ("class", {"state": {"members": {"__annotations__": None}}}, "may not be given"),
        ("function", {"state": {"declared": {"return": "exit()"}}}, "cannot hold a str"),
        ("code", {"file": "manifest.json"}, "under code/"),
        ("code", {"lines": []}, "line map"),
    ],
)
def test_record_that_lies(data, kind, fields, cause):
    refused(with_record(data, kind, **fields), cause)


def appending(data, make_records):
    return with_manifest(data, lambda m: m["objects"].extend(make_records(len(m["objects"]))))


def tuples(first, count, width):
    return [
        {"kind": "tuple", "items": [[first + n - 1]] * width if n else []} for n in range(count)
    ]


def test_nesting_and_keys_that_would_take_for_ever_to_hash(data):
    def a_set_of(*items):
        return {"kind": "set", "state": {"items": items}}

    refused(appending(data, lambda n: tuples(n, 501, 1)), "nested past the limit of 500")
    refused(appending(data, lambda n: [*tuples(n, 99, 2), a_set_of([n + 98])]), "10000 parts")
    chain = [{"kind": "cell", "state": {"contents": [n]}} for n in range(1, 3000)]
    refused(with_manifest(data, lambda m: m.update(objects=chain)), "past the limit of 2000")
    collisions = [n * (2**61 - 1) for n in range(1000)]
    refused(appending(data, lambda n: [a_set_of(*collisions)]), "the same hash")


def test_names_of_fields_never_become_code(data):
    members = members_of(data)
    for name in ('"height"', '"north"'):
        manifest = members["manifest.json"].replace(name.encode(), b'"x=exit()"')
        refused(zipped({**members, "manifest.json": manifest}), "plain identifier")


def test_stored_text_is_never_run(data, capsys):
    members = members_of(data)
    name = next(name for name in members if name.endswith("Specimen.forward.py"))
    edited = members[name].replace(b"(self, x)", b"(self, x=print('ran'))")
    assert edited != members[name]
    loaded(zipped({**members, name: edited}))(np.ones(3))
    refused(zipped({**members, name: members[name][:-1] + b"; print('ran')\nx = 1"}), "corrupted")
    assert capsys.readouterr().out == ""


def test_a_failed_save_leaves_the_old_file_whole(tmp_path, monkeypatch):
    def fill_the_disk(archive, buffers):
        if archive.filename is None:  # the trial, in memory
            return
        assert path.read_bytes() == b"old"  # so a kill at this point would be harmless too
        raise OSError(errno.ENOSPC, "No space left on device")

    (path := tmp_path / "model.rsm").write_bytes(b"old")
    monkeypatch.setattr(container, "_write_buffers", fill_the_disk)
    with pytest.raises(OSError, match="No space"):
        recursive.save(script(Specimen()), path)
    assert path.read_bytes() == b"old" and os.listdir(tmp_path) == ["model.rsm"]


def test_bad_arguments(data, tmp_path):
    with pytest.raises(ArgumentError, match="expected a scripted module"):
        recursive.save(Specimen(), tmp_path / "a")
    for file in (io.StringIO(), data):
        with pytest.raises(ArgumentError, match="a path or a binary file"):
            recursive.load(file)
    with pytest.raises(ArgumentError, match="names of modules"):
        loaded(data, allow=[os])
    with pytest.raises(FileNotFoundError):
        recursive.load(tmp_path / "absent")


def test_mutated_archives_are_refused_or_sound():
    outcomes = run(count=200, seed=0)
    assert outcomes["refused"] > 100 and outcomes["loaded"] > 10
