"""The memory of arrays, as one safetensors file that is streamed in and out in chunks.

The tensors are named "0", "1" and so on, and lie in that order.
"""

from __future__ import annotations

import json
import math
from collections.abc import Sequence

import numpy as np

from recursive.archive.container import (
    ARRAYS,
    ArchiveReader,
    ArchiveWriter,
    parse_json,
    read_exactly,
)
from recursive.core.support.errors import ArchiveError
from recursive.state.arrays import Array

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


def write_buffers(writer: ArchiveWriter, buffers: Sequence[Array]) -> None:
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
    with writer.open(ARRAYS, 8 + len(header) + end) as member:
        member.write(len(header).to_bytes(8, "little") + header)
        for memory in map(bytes_of, buffers):
            for start in range(0, len(memory), _CHUNK):
                # A copy, or another thread could change it between the checksum and the write.
                member.write(memory[start : start + _CHUNK].tobytes())


def read_buffers(reader: ArchiveReader) -> list[Array]:
    with reader.open(ARRAYS) as member:
        length = int.from_bytes(read_exactly(member, 8, ARRAYS), "little")
        size = reader.sizes[ARRAYS] - 8 - length
        if size < 0 or length > MAX_HEADER_BYTES:
            raise ArchiveError(f"{ARRAYS} is corrupted: it states a header size of {length} bytes")
        tensors = parse_json(read_exactly(member, length, ARRAYS), ARRAYS)
        buffers = [np.empty(*layout) for layout in _layouts(tensors, size)]
        for memory in map(bytes_of, buffers):
            for start in range(0, len(memory), _CHUNK):
                part = memory[start : start + _CHUNK]
                part.data[:] = read_exactly(member, len(part), ARRAYS)
    return buffers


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
