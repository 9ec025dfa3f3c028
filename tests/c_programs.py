"""Export a model, link it into a C program, and compare what that computes with plain Python."""

import copy
import dataclasses
import re
import shutil
import subprocess
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_allclose

import recursive

STRICT = ["-std=c99", "-Wall", "-Wextra", "-Werror", "-pedantic"]
_DTYPES = {"float": "float32", "double": "float64"}


def needs(*tools):
    missing = [tool for tool in tools if not shutil.which(tool)]
    return pytest.mark.skipif(bool(missing), reason=f"needs {', '.join(missing)}")


def run(*command, **options):
    done = subprocess.run([*map(str, command)], capture_output=True, check=False, **options)
    assert done.returncode == 0, done.stderr.decode()
    return done.stdout


def leaves(value):
    """The numbers and arrays of arguments or a result, in the order of the C parameters."""
    if dataclasses.is_dataclass(value):
        value = vars(value)
    if isinstance(value, dict):
        value = [*value.values()]
    if isinstance(value, tuple | list):
        return [leaf for item in value for leaf in leaves(item)]
    return [] if value is None else [value]


@dataclasses.dataclass
class Parameter:
    role: str
    dtype: np.dtype
    shape: tuple
    is_pointer: bool
    element: str

    @property
    def size(self):
        return int(np.prod(self.shape)) * self.dtype.itemsize


def declarations(header, name="model"):
    """Each method's parameters, from nothing but what the header says."""
    found = {}
    pattern = rf"/\* [^\n]*\n((?: \*   .*\n)*) \*/\nint {name}_(\w+)\(([^)]*)\)"
    for comment, method, listed in re.findall(pattern, header):
        notes = re.findall(r": (in and out|in|out), (\w+)(?:\[(.*?)\])?", comment)
        found[method] = [
            Parameter(
                role,
                np.dtype(dtype),
                tuple(map(int, re.findall(r"\d+", shape))),
                "*" in text,
                text.replace("const ", "").split()[0],
            )
            for (role, dtype, shape), text in zip(notes, listed.split(",")[1:], strict=True)
        ]
    return found


def _driver(methods):
    """Reads calls and writes results. Each buffer is a block of its own, for valgrind's sake."""
    cases = []
    for number, (method, parameters) in enumerate(methods.items()):
        lines = []
        for i, p in enumerate(parameters):
            lines.append(f"{p.element} *p{i} = malloc({p.size});")
            lines += [f"if (fread(p{i}, 1, {p.size}, stdin) != {p.size}) return 2;"] * (
                p.role != "out"
            )
        passed = "".join(f", {'*' * (not p.is_pointer)}p{i}" for i, p in enumerate(parameters))
        lines.append(f"int status = model_{method}(state{passed});")
        lines.append('printf("%d %s\\n", status, model_status_message(status));')
        for i, p in enumerate(parameters):
            lines += [f"if (!status) fwrite(p{i}, 1, {p.size}, stdout);"] * (p.role != "in")
            lines.append(f"free(p{i});")
        cases.append(f"if (method == {number}) {{ {' '.join(lines)} }}")
    return f"""
        #include <stdio.h>
        #include <stdlib.h>
        #include <string.h>
        #include "model.h"
        int main(void) {{
            model_state *state = malloc(sizeof *state), *spare = malloc(sizeof *state), *old;
            model_init(state);
            for (int method; (method = getchar()) != EOF;) {{
                {" ".join(cases)}
                *spare = *state; /* each call gets a copy, at another address */
                memset(old = state, 0xAB, sizeof *state);
                state = spare, spare = old;
            }}
            free(state), free(spare);
            return 0;
        }}
    """


@dataclasses.dataclass
class Failed:
    status: int
    message: str


class Program:
    def __init__(self, scripted, folder, examples, compiler=("gcc",), runner=(), **options):
        recursive.to_native(scripted, folder, examples, **options)
        self.folder, self.runner = Path(folder), runner
        self.header = (self.folder / "model.h").read_text()
        self.methods = declarations(self.header)
        (self.folder / "main.c").write_text(_driver(self.methods))
        run(*compiler, *STRICT, "main.c", "model.o", "-lm", "-o", "main", cwd=folder)

    def __call__(self, calls):
        """For each `(method, args)`: what it may write, arguments first, or `Failed`."""
        request = bytearray()
        for method, args in calls:
            request.append([*self.methods].index(method))
            for leaf, parameter in zip(leaves(args), self.methods[method], strict=False):
                request += np.asarray(leaf, parameter.dtype).tobytes()
        reply = run(*self.runner, self.folder / "main", input=bytes(request))
        results, position = [], 0
        for method, _ in calls:
            end = reply.index(b"\n", position)
            status, _, message = reply[position:end].decode().partition(" ")
            position, outputs = end + 1, []
            for p in (p for p in self.methods[method] if p.role != "in" and status == "0"):
                data = reply[position : (position := position + p.size)]
                outputs.append(np.frombuffer(data, p.dtype).reshape(p.shape))
            results.append(outputs if status == "0" else Failed(int(status), message))
        assert position == len(reply)
        return results


def check(model, calls, folder, scripted=None, tolerance=None, **options):
    """`calls` are tuples of arguments, after the method's name unless it is `forward`."""
    calls = [(c[0], c[1:]) if c and isinstance(c[0], str) else ("forward", c) for c in calls]
    examples = dict(reversed(calls))
    is_function = not hasattr(model, calls[0][0])
    if scripted is None:
        scripted = recursive.script(model, methods=None if is_function else [*examples])
    program = Program(scripted, folder, examples["forward"] if is_function else examples, **options)
    results = program(calls)
    for (method, args), actual in zip(calls, results, strict=True):
        args = copy.deepcopy(args)
        try:
            returned = (model if is_function else getattr(model, method))(*args)
        except Exception as error:
            assert isinstance(actual, Failed), f"Python raises {error!r}"
            continue
        assert not isinstance(actual, Failed), actual
        parameters = zip(leaves(args), program.methods[method], strict=False)
        written = [leaf for leaf, p in parameters if p.role == "in and out"]
        for found, expected in zip(actual, [*written, *leaves(returned)], strict=True):
            rtol = tolerance or (1e-4 if found.dtype == np.float32 else 1e-9)
            is_array = isinstance(expected, np.ndarray)
            assert_allclose(found, expected, rtol=rtol, atol=rtol, strict=is_array)
    return results
