"""The zip file of an archive. Reading trusts no size that the file states; writing is atomic.

The memory of arrays is one member, a safetensors file that is streamed in and out in chunks. Its
tensors are named "0", "1" and so on, and lie in that order.
"""

from __future__ import annotations

import contextlib
import hashlib
import io
import json
import math
import os
import zipfile
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import IO, Any

import numpy as np

from recursive.annotations.declared import describe
from recursive.core.objects.arrays import Array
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
MAX_HEADER_BYTES = 100_000_000
_CHUNK = 1 << 18
"""Small enough to stay in the cache between the checksum and the copy."""

_DTYPES = {
    "BOOL": np.dtype(bool),
    "C64": np.dtype("<c8"),
    **{f"{kind.upper()}{8 * n}": np.dtype(f"<{kind}{n}") for kind in "iu" for n in (1, 2, 4, 8)},
    **{f"F{8 * n}": np.dtype(f"<f{n}") for n in (2, 4, 8)},
}
_NAMES = {dtype: name for name, dtype in _DTYPES.items()}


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
            kinds = (_TELLTALES[end] for end in _TELLTALES for it in self.sizes if it.endswith(end))
            raise ArchiveError(
                f"not an archive: it is {next(kinds, 'a zip file')}, with no {MANIFEST}"
            )
        _check_contents(self._zip.infolist(), size)

    def sizes_in(self, folder: str) -> dict[str, int]:
        inside = (name for name in self.sizes if name.startswith(folder))
        return {name.removeprefix(folder): self.sizes[name] for name in inside}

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
            return _read_exactly(member, size, name)

    def manifest(self) -> dict[str, Any]:
        manifest = _parse_json(self.read(MANIFEST, MAX_JSON_BYTES), MANIFEST)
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


def _read_exactly(member: IO[bytes], size: int, name: str) -> bytes:
    if len(data := member.read(size)) != size:
        raise ArchiveError(f"the archive is truncated: {name} is shorter than its stated size")
    return data


def _parse_json(data: bytes, name: str) -> dict[str, Any]:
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


@contextlib.contextmanager
def blaming(where: str) -> Iterator[None]:
    """Whatever goes wrong with a part of an archive is that part's fault."""
    try:
        yield
    except ArchiveError:
        raise
    except Exception as error:
        reason = str(error) if type(error) is ValueError else f"{type(error).__name__}: {error}"
        raise ArchiveError(f"the archive is corrupted: {where}: {reason}") from error


@contextlib.contextmanager
def reading(file: File) -> Iterator[ArchiveReader]:
    with contextlib.ExitStack() as stack:
        if isinstance(file, (str, os.PathLike)):
            stream: IO[bytes] = stack.enter_context(open(file, "rb"))
        else:
            _check_binary(file, "read", lambda: type(file.read(0)) is bytes)
            stream = file if file.seekable() and not file.tell() else io.BytesIO(file.read())
        with blaming("its zip file"):
            yield ArchiveReader(stream)


def write(file: File, members: Mapping[str, bytes], buffers: Sequence[Array]) -> None:
    with contextlib.ExitStack() as stack:
        if isinstance(file, (str, os.PathLike)):
            file = stack.enter_context(replacing(os.path.realpath(file)))
        _check_binary(file, "write", lambda: not isinstance(file, io.TextIOBase))
        archive = stack.enter_context(zipfile.ZipFile(file, "w"))
        for name, data in members.items():
            archive.writestr(_new_member(name, len(data)), data)
        _write_buffers(archive, buffers)


def _new_member(name: str, size: int) -> zipfile.ZipInfo:
    """Members are stored uncompressed and undated, so equal contents give equal bytes."""
    info = zipfile.ZipInfo(name)
    info.file_size, info.create_system, info.external_attr = size, 3, 0o644 << 16
    return info


def _check_binary(file: object, method: str, is_binary: Callable[[], bool]) -> None:
    if not (hasattr(file, method) and is_binary()):
        raise ArgumentError(f"expected a path or a binary file, found {describe(file)}")


def _write_buffers(archive: zipfile.ZipFile, buffers: Sequence[Array]) -> None:
    """Each buffer is C-contiguous. One of a dtype that safetensors lacks is stored as bytes."""
    tensors, end = {}, 0
    for index, buffer in enumerate(buffers):
        tensor = buffer if buffer.dtype in _NAMES else bytes_of(buffer)
        tensors[str(index)] = {
            "dtype": _NAMES[tensor.dtype],
            "shape": tensor.shape,
            "data_offsets": [end, end := end + tensor.nbytes],
        }
    header = json.dumps(tensors, separators=(",", ":")).encode()
    header += b" " * (-len(header) % 8)
    with archive.open(_new_member(ARRAYS, 8 + len(header) + end), "w") as member:
        member.write(len(header).to_bytes(8, "little") + header)
        for chunk in _chunks(buffers):
            # A copy, or another thread could change it between the checksum and the write.
            member.write(chunk.tobytes())


def read_buffers(reader: ArchiveReader) -> list[Array]:
    with reader.open(ARRAYS) as member:
        buffers = [np.empty(*layout) for layout in _read_header(reader, member)]
        for chunk in _chunks(buffers):
            chunk.data[:] = _read_exactly(member, len(chunk), ARRAYS)
    return buffers


def digest(reader: ArchiveReader, given: Mapping[int, Array]) -> bytes:
    """A hash of the contents, the same whichever buffers are `given` apart from the archive."""
    found = hashlib.sha256()
    for name, size in reader.sizes.items():
        with reader.open(name) as member:
            sizes = [size]
            if name == ARRAYS:
                layouts = _read_header(reader, member)
                sizes = [math.prod(shape) * dtype.itemsize for shape, dtype in layouts]
            for index, length in enumerate(sizes):
                if name == ARRAYS and index in given:
                    found.update(bytes_of(given[index]).data)
                for start in range(0, length, _CHUNK):
                    found.update(_read_exactly(member, min(_CHUNK, length - start), name))
    return found.digest()


def _read_header(
    reader: ArchiveReader, member: IO[bytes]
) -> list[tuple[list[int], np.dtype[np.generic]]]:
    length = int.from_bytes(_read_exactly(member, 8, ARRAYS), "little")
    size = reader.sizes[ARRAYS] - 8 - length
    if size < 0 or length > MAX_HEADER_BYTES:
        raise ArchiveError(f"{ARRAYS} is corrupted: it states a header size of {length} bytes")
    return _layouts(_parse_json(_read_exactly(member, length, ARRAYS), ARRAYS), size)


def _chunks(buffers: Sequence[Array]) -> Iterator[Array]:
    for memory in map(bytes_of, buffers):
        yield from (memory[start : start + _CHUNK] for start in range(0, len(memory), _CHUNK))


def bytes_of(buffer: Array) -> Array:
    return np.ndarray(buffer.nbytes, np.uint8, buffer) if buffer.nbytes else np.empty(0, np.uint8)


def _layouts(tensors: dict[str, object], size: int) -> list[tuple[list[int], np.dtype[np.generic]]]:
    """Shapes and dtypes which fill exactly `size` bytes, so that allocating them is safe."""
    layouts, end = [], 0
    for index in range(len(tensors)):
        match tensors.get(str(index)):
            case {"dtype": str(name), "shape": list(shape), "data_offsets": offsets} if (
                name in _DTYPES
                and len(shape) <= 64
                and all(type(n) is int and 0 <= n < 1 << 63 for n in shape)
            ):
                layouts.append((shape, _DTYPES[name]))
                if offsets != [end, end := end + math.prod(shape) * _DTYPES[name].itemsize]:
                    raise ArchiveError(f"{ARRAYS}: tensor {index} has not the size of its shape")
            case _:
                raise ArchiveError(f"{ARRAYS}: tensor {index} is missing or malformed")
    if end != size:
        raise ArchiveError(f"{ARRAYS} has a size of {size} bytes, but its tensors claim {end}")
    return layouts
