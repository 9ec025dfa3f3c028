"""Save, load and hand-edit archives in memory."""

import io
import json
import zipfile

import recursive


def saved(scripted, **options):
    recursive.save(scripted, stream := io.BytesIO(), **options)
    return stream.getvalue()


def loaded(data, **options):
    return recursive.load(io.BytesIO(data), **options)


def reloaded(target, allow=(), **options):
    """Through two archives, so that every test also saves a loaded program."""
    scripted = recursive.script(target, **options)
    data = saved(scripted)
    assert saved(scripted) == data
    return loaded(saved(loaded(data, allow=allow)), allow=allow)


def members_of(data):
    with zipfile.ZipFile(io.BytesIO(data)) as archive:
        return {name: archive.read(name) for name in archive.namelist()}


def zipped(members, compression=zipfile.ZIP_STORED):
    """With valid checksums."""
    with zipfile.ZipFile(stream := io.BytesIO(), "w", compression) as archive:
        for name, contents in members.items():
            archive.writestr(name, contents)
    return stream.getvalue()


def with_manifest(data, edit):
    members = members_of(data)
    edit(manifest := json.loads(members["manifest.json"]))
    return zipped({**members, "manifest.json": json.dumps(manifest)})


def with_record(data, kind, /, **fields):
    """Change the first object of one kind."""
    return with_manifest(
        data, lambda m: next(it for it in m["objects"] if it["kind"] == kind).update(fields)
    )


def with_body(archive, *lines):
    """`forward` with its one line, `return np.abs(x)`, replaced."""
    members = members_of(archive)
    (name,) = (name for name in members if name.endswith("forward.py"))
    text = members[name].decode()
    assert "return np.abs(x)" in text
    return zipped({**members, name: text.replace("return np.abs(x)", "; ".join(lines)).encode()})
