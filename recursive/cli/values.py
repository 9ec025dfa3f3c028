"""Parse the INPUT arguments of the command line, and print or save results."""

from __future__ import annotations

import ast
import copy
import math
import os
import re
import warnings
import zipfile
import zlib
from collections.abc import Callable, Iterable, Iterator
from dataclasses import field
from tokenize import TokenError
from typing import Any

import click
import numpy as np

from recursive.annotations.declared import describe
from recursive.annotations.lazy_dataclasses import dataclass
from recursive.cli.terminal import Failure
from recursive.core.objects.arrays import Array
from recursive.core.objects.instances import CONTAINERS, contents, entries, is_model_class
from recursive.core.objects.introspection import declared_parameters
from recursive.core.support.files import replacing
from recursive.slots import unwrap

_KEYWORD = re.compile(r"([^\W\d]\w*)=(.*)", re.DOTALL)
_SHAPE = re.compile(r"(?:np\.)?(\w+)\[(.*)\]")
_TYPED = re.compile(r"(?:np\.)?(\w+)\((.*)\)", re.DOTALL)
_FORMS = "an INPUT is a .npy or .npz file, a shape such as 'float32[8,64]', or a Python literal"
_INTEGERS = 10
"""Random integers are below this, so that most are valid as indices."""


@dataclass
class Arguments:
    positional: list[Any] = field(default_factory=list)
    named: dict[str, Any] = field(default_factory=dict)

    def pass_to(self, callee: Callable[..., Any]) -> Any:
        return callee(*self.positional, **self.named)

    def copy(self) -> Arguments:
        return copy.deepcopy(self)

    def add(self, name: str | None, value: object) -> None:
        if name is None:
            self.positional.append(value)
        elif name in self.named:
            raise Failure(f"the argument `{name}` is given twice")
        else:
            self.named[name] = value


def read_inputs(texts: Iterable[str], callee: Callable[..., Any]) -> Arguments:
    """The arrays of an `.npz` file go by name if `callee` has such parameters, or else in order."""
    arguments, rng = Arguments(), np.random.default_rng(0)
    parameters = declared_parameters(callee)
    for text in texts:
        keyword = None if os.path.isfile(text) else _KEYWORD.fullmatch(text)
        name, given = keyword.groups() if keyword else (None, text)
        if not given.lower().endswith((".npy", ".npz")):
            arguments.add(name, _read(given, rng))
        elif isinstance(loaded := _load(given), np.ndarray):
            arguments.add(name, loaded)
        elif not name:
            _unpack(loaded, arguments, by_name=not parameters.keys().isdisjoint(loaded))
        elif len(loaded) == 1:
            arguments.add(name, *loaded.values())
        else:
            raise Failure(f"{given} has {len(loaded)} arrays, but `{name}` takes one")
    return arguments


def required_parameters(callee: Callable[..., Any], bound: int = 0) -> list[str]:
    """Those after the first `bound` that a call must give."""
    parameters = [*declared_parameters(callee).values()][bound:]
    named = (it for it in parameters if it.kind not in (it.VAR_POSITIONAL, it.VAR_KEYWORD))
    return [it.name for it in named if it.default is it.empty]


def _unpack(arrays: dict[str, Array], arguments: Arguments, by_name: bool) -> None:
    for name, array in arrays.items():
        value = array.item() if array.ndim == 0 else array  # `savez` has made it of a scalar
        arguments.add(name if by_name and not re.fullmatch(r"arr_\d+", name) else None, value)


def _read(text: str, rng: np.random.Generator) -> Any:
    if shape := _SHAPE.fullmatch(text.strip()):
        return _random(text, _dtype(text, shape[1]), shape[2], rng)
    if typed := _TYPED.fullmatch(text.strip()):
        dtype, values = _dtype(text, typed[1]), _literal(typed[2])
        try:
            return np.array(values, dtype)[()]
        except (ValueError, TypeError, OverflowError) as error:
            raise Failure(f"`{text}` is not an array of {dtype}: {error}") from None
    return _literal(text)


class _SpecialFloats(ast.NodeTransformer):
    def visit_Name(self, node: ast.Name) -> ast.expr:
        return ast.Constant(float(node.id)) if node.id in ("nan", "inf") else node


def _literal(text: str) -> Any:
    try:
        with warnings.catch_warnings(action="ignore"):
            return ast.literal_eval(_SpecialFloats().visit(ast.parse(text.strip(), mode="eval")))
    except (SyntaxError, ValueError, TypeError, MemoryError, RecursionError):
        if re.match(r"--?[^\W\d]", text):
            raise click.NoSuchOption(text.partition("=")[0]) from None
    if os.path.exists(text):
        raise Failure(f"{text} is not a .npy or .npz file", "write the array with `np.save`")
    hint = f"for a string, write \"'{text}'\"" if text.isidentifier() else _FORMS
    raise Failure(f"cannot read the input `{text}`", hint)


def _dtype(text: str, name: str) -> np.dtype[Any]:
    scalar = np.sctypeDict.get(name)
    if scalar is None or np.dtype(scalar).kind not in "biufc":
        hint = "there are bool, int8 to int64, uint8 to uint64, float16 to float64, and complex128"
        raise Failure(f"`{name}` in `{text}` is not a dtype of numbers", hint)
    return np.dtype(scalar)


def _random(text: str, dtype: np.dtype[Any], sizes: str, rng: np.random.Generator) -> Array:
    parts = [part.strip() for part in sizes.strip().removesuffix(",").split(",")]
    if sizes.strip() and not all(part.isdecimal() for part in parts):
        hint = f"a shape is written '{dtype}[8,64]', and values '{dtype}([1.5,2])'"
        raise Failure(f"the sizes in `{text}` are not whole numbers", hint)
    shape = tuple(map(int, filter(None, parts)))
    try:
        if dtype.kind in "biu":
            return np.asarray(
                rng.integers(2 if dtype.kind == "b" else _INTEGERS, size=shape), dtype
            )
        values = rng.standard_normal(shape)
        return np.asarray(
            values + 1j * rng.standard_normal(shape) if dtype.kind == "c" else values, dtype
        )
    except (MemoryError, ValueError) as error:
        raise Failure(f"cannot make `{text}`: {error}") from None


def _load(path: str) -> Array | dict[str, Array]:
    with open(path, "rb") as stream:
        if not stream.read(6).startswith((b"\x93NUMPY", b"PK")):
            raise Failure(f"{path} is not a NumPy file", "write the array with `np.save`")
        stream.seek(0)
        try:
            loaded = np.load(stream, allow_pickle=False)
            found = loaded if isinstance(loaded, np.ndarray) else dict(loaded)
        except (
            *(ValueError, EOFError, MemoryError, RuntimeError, SyntaxError, TokenError),
            *(zipfile.BadZipFile, zlib.error),
        ) as error:
            is_pickled = "allow_pickle" in str(error)
            reason = "it holds Python objects, and loading those runs code" if is_pickled else error
            raise Failure(f"cannot read {path}: {reason}") from None
    if type(found) is dict and not all(type(it) is np.ndarray for it in found.values()):
        raise Failure(f"{path} is a zip file, but not of arrays")
    return found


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
