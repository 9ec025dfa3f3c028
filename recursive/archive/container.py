"""The zip file of an archive. Reading trusts no size that the file states; writing is atomic."""

from __future__ import annotations

import contextlib
import io
import json
import os
import zipfile
from collections.abc import Callable, Iterator
from typing import IO, Any

import numpy as np

from recursive.annotations.declared import describe
from recursive.core.support.errors import ArchiveError, ArgumentError
from recursive.core.support.files import File, replacing

Permissions = tuple[str, ...] | None
"""The `allow` of a program that came from `load`, or None for one that is not confined."""

FORMAT, VERSION = "recursive-script", 2
MANIFEST, ARRAYS, CODE, EXTRA = "manifest.json", "arrays.safetensors", "code/", "extra/"

MAX_JSON_BYTES = 1 << 28
MAX_JSON_DEPTH = 16
MAX_INFLATION, FREE_INFLATION = 32, 1 << 22
"""All members together may unpack to so many times the size of the file, plus so many bytes."""

_SIGNATURES = {
    b"\x80": "a pickle",
    b"\x93NUMPY": "a NumPy .npy file",
    b"\x89HDF": "an HDF5 file",
    b"\x1f\x8b": "a gzip file",
}
_TELLTALES = {"data.pkl": "a PyTorch .pt file", ".npy": "a NumPy .npz file"}


class ArchiveReader:
    """The members of an archive whose table of contents is believable."""

    def __init__(self, stream: IO[bytes]) -> None:
        size = stream.seek(0, os.SEEK_END)
        stream.seek(0)
        opening = stream.read(16)
        if not opening.startswith(b"PK"):
            raise ArchiveError(f"not an archive: {_guess(opening)}")
        try:
            self._zip = zipfile.ZipFile(stream)
        except zipfile.BadZipFile as error:
            raise ArchiveError(f"the archive is truncated or corrupted ({error})") from None
        self.sizes = {info.filename: info.file_size for info in self._zip.infolist()}
        if MANIFEST not in self.sizes:
            kinds = (kind for end, kind in _TELLTALES.items() if _ends_any(self.sizes, end))
            raise ArchiveError(
                f"not an archive: it is {next(kinds, 'a zip file')}, with no {MANIFEST}"
            )
        _check_contents(self._zip.infolist(), size)

    def open(self, name: str) -> IO[bytes]:
        """Reading a member to its end tests its checksum."""
        if name not in self.sizes:
            raise ArchiveError(f"the archive is corrupted: it lacks the member {name!r}")
        return self._zip.open(name)

    def read(self, name: str, limit: int | None = None) -> bytes:
        with self.open(name) as member:
            size = self.sizes[name]
            if limit is not None and size > limit:
                raise ArchiveError(f"{name} has a size of {size} bytes, past the limit of {limit}")
            return read_exactly(member, size, name)

    def manifest(self) -> dict[str, Any]:
        manifest = parse_json(self.read(MANIFEST, MAX_JSON_BYTES), MANIFEST)
        if manifest.get("format") != FORMAT:
            raise ArchiveError(f"not an archive: its {MANIFEST} is of another format")
        version = manifest.get("version")
        if type(version) is not int or version < 1:
            raise ArchiveError(f"{MANIFEST} has no valid format version")
        if version > VERSION:
            raise ArchiveError(
                f"the archive has format version {version}, which is newer than this release "
                f"reads ({VERSION})\nhint: upgrade recursive-script"
            )
        return manifest


def read_exactly(member: IO[bytes], size: int, name: str) -> bytes:
    if len(data := member.read(size)) != size:
        raise ArchiveError(f"the archive is truncated: {name} is shorter than its stated size")
    return data


def parse_json(data: bytes, name: str) -> dict[str, Any]:
    """Depth is measured first, because the parser recurses on the C stack."""
    unescaped = data.replace(b"\\\\", b"").replace(b'\\"', b"")
    others = bytes(set(range(256)) - set(b'[]{}"'))
    brackets = b"".join(unescaped.translate(None, others).split(b'"')[::2])
    steps = np.frombuffer(brackets.translate(bytes.maketrans(b"[{]}", b"\x01\x01\xff\xff")), "i1")
    if steps.cumsum(dtype=np.int32).max(initial=0) > MAX_JSON_DEPTH:
        raise ArchiveError(f"{name} is nested past the limit of {MAX_JSON_DEPTH} levels")
    try:
        parsed = json.loads(data.decode())
    except ValueError as error:
        raise ArchiveError(f"{name} is not valid JSON: {error}") from None
    if type(parsed) is not dict:
        raise ArchiveError(f"{name} is not a JSON object")
    return parsed


def _guess(opening: bytes) -> str:
    if opening[8:10] == b'{"':
        return "it is a safetensors file"
    kinds = (f"it is {kind}" for start, kind in _SIGNATURES.items() if opening.startswith(start))
    return next(kinds, "it is not a zip file" if opening else "the file is empty")


def _ends_any(names: dict[str, int], end: str) -> bool:
    return any(name.endswith(end) for name in names)


def _check_contents(members: list[zipfile.ZipInfo], size: int) -> None:
    if len({info.filename for info in members}) != len(members):
        raise ArchiveError("the archive is corrupted: two of its members have the same name")
    for info in members:
        is_stored = info.compress_type == zipfile.ZIP_STORED
        if info.flag_bits & 1 or not (is_stored or info.compress_type == zipfile.ZIP_DEFLATED):
            raise ArchiveError(f"{info.filename} is encrypted, or compressed by an unknown method")
        if is_stored and info.file_size != info.compress_size:
            raise ArchiveError(f"the archive is corrupted: {info.filename} states two sizes")
    if sum(info.compress_size for info in members) > size:
        raise ArchiveError("the archive is corrupted: the sizes of its members exceed its own")
    unpacked = sum(info.file_size for info in members)
    if unpacked > MAX_INFLATION * size + FREE_INFLATION:
        raise ArchiveError(
            f"refused as a zip bomb: {size} compressed bytes would unpack to a size of {unpacked}, "
            f"past the limit of {MAX_INFLATION} times as many"
        )


class ArchiveWriter:
    """Members are stored uncompressed and undated, so equal contents give equal bytes."""

    def __init__(self, archive: zipfile.ZipFile) -> None:
        self._zip = archive

    def open(self, name: str, size: int) -> IO[bytes]:
        info = zipfile.ZipInfo(name)
        info.file_size, info.create_system, info.external_attr = size, 3, 0o644 << 16
        return self._zip.open(info, "w")

    def write(self, name: str, data: bytes) -> None:
        with self.open(name, len(data)) as member:
            member.write(data)


@contextlib.contextmanager
def reading(file: File) -> Iterator[IO[bytes]]:
    if isinstance(file, (str, os.PathLike)):
        with open(file, "rb") as stream:
            yield stream
    else:
        _check_binary(file, "read", lambda: type(file.read(0)) is bytes)
        yield file if file.seekable() and not file.tell() else io.BytesIO(file.read())


@contextlib.contextmanager
def writing(file: File) -> Iterator[ArchiveWriter]:
    with contextlib.ExitStack() as stack:
        if isinstance(file, (str, os.PathLike)):
            stream = stack.enter_context(replacing(os.path.realpath(file)))
        else:
            _check_binary(file, "write", lambda: not isinstance(file, io.TextIOBase))
            stream = file
        yield ArchiveWriter(stack.enter_context(zipfile.ZipFile(stream, "w")))


def _check_binary(file: object, method: str, is_binary: Callable[[], bool]) -> None:
    if not (hasattr(file, method) and is_binary()):
        raise ArgumentError(f"expected a path or a binary file, found {describe(file)}")
