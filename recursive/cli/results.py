"""Take the result of a call apart, to write it or to compare it."""

from __future__ import annotations

import math
import os
import zipfile
from collections.abc import Iterator
from typing import Any

import numpy as np

from recursive.annotations.declared import describe
from recursive.cli.failures import Failure
from recursive.core.objects.instances import CONTAINERS, contents, entries, is_model_class
from recursive.core.support.files import replacing
from recursive.slots import unwrap


def parts_of(value: Any, path: str = "", within: tuple[int, ...] = ()) -> Iterator[tuple[str, Any]]:
    """What lies in containers and in the user's objects, by dotted name."""
    cls = type(value := unwrap(value))
    if id(value) in within:
        return
    if not (is_model_class(cls) or issubclass(cls, CONTAINERS)):
        yield path, value
        return
    for key, item in contents(value).items() if is_model_class(cls) else entries(value):
        yield from parts_of(item, f"{path}.{key}" if path else str(key), (*within, id(value)))


def as_json(value: Any) -> Any:
    """JSON has no NaN, infinity or complex number, so these become strings."""
    value = value.tolist() if isinstance(value, np.ndarray | np.generic) else unwrap(value)
    if isinstance(value, list | tuple):
        return list(map(as_json, value))
    if isinstance(value, dict):
        return {str(key): as_json(item) for key, item in value.items()}
    if is_model_class(type(value)):
        return {name: as_json(part) for name, part in parts_of(value)}
    is_finite = isinstance(value, float) and math.isfinite(value)
    return value if is_finite or isinstance(value, int | str | None) else str(value)


def check_output(path: str) -> None:
    if not path.endswith((".npy", ".npz")):
        raise Failure(f"cannot write {path}: its name must end in .npy or .npz")


def write(result: Any, path: str) -> None:
    """An `.npz` file names the items of a tuple `arr_0` and so on, as `np.savez` does."""
    is_whole = path.endswith(".npy")
    if is_whole and isinstance(result, tuple | dict):
        raise Failure(f"the result is a {describe(result)}, which needs an .npz file, not {path}")
    arrays = {}
    for name, part in [("", result)] if is_whole else parts_of(result):
        key = f"arr_{name or 0}" if not name or name.isdecimal() else name
        if key in arrays or (array := _as_array(part)) is None:
            which = f"its part `{name}`" if name else "it"
            fault = "has the name of another" if key in arrays else f"is {describe(part)}"
            raise Failure(f"cannot write the result to {path}: {which} {fault}")
        arrays[key] = array
    with replacing(os.path.realpath(path)) as stream:
        if is_whole:
            np.save(stream, arrays["arr_0"], allow_pickle=False)
            return
        with zipfile.ZipFile(stream, "w") as bundle:  # `savez` refuses an array named "file"
            for key, array in arrays.items():
                with bundle.open(f"{key}.npy", "w", force_zip64=True) as member:
                    np.save(member, array, allow_pickle=False)


def _as_array(value: object) -> np.ndarray[Any, Any] | None:
    """None for what only a pickle could hold, as for an array's mask."""
    try:
        array = np.asarray(value)
    except ValueError:  # it is ragged
        return None
    return None if array.dtype.hasobject or np.ma.is_masked(value) else array
