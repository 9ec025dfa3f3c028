"""Put annotations into a file by insertion alone, so that every byte that was there stays.

libcst says where each one goes. Its tree is never printed, as that could change odd white space.
"""

from __future__ import annotations

import ast
import codecs
import io
import re
import tokenize
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import libcst as cst
from libcst import matchers
from libcst.helpers import get_full_name_for_node
from libcst.metadata import CodePosition, MetadataWrapper, PositionProvider

from recursive.annotator.proposals import Proposals
from recursive.checker.profiling import RESULT
from recursive.core.frontend.syntax import parameters_of
from recursive.core.support.errors import ScriptError

_HARMLESS_DECORATORS = frozenset(
    """abstractmethod cached_property classmethod deleter errstate export final ignore property
    script script_method setter staticmethod total_ordering unused""".split()  # noqa: SIM905
)
"""Any other may read annotations, as `dataclass` and `singledispatch` do."""
_DOCSTRING = matchers.SimpleStatementLine(
    [matchers.Expr(matchers.SimpleString() | matchers.ConcatenatedString())]
)
_DECLARATION = matchers.SimpleStatementLine([matchers.AnnAssign()])
_IMPORT = matchers.SimpleStatementLine(
    [matchers.AtLeastN(matchers.Import() | matchers.ImportFrom(), n=1)]
)


class _Insertion(NamedTuple):
    line: int
    column: int
    text: str


class SourceFile:
    def __init__(self, data: bytes) -> None:
        self._mark = codecs.BOM_UTF8 if data.startswith(codecs.BOM_UTF8) else b""
        self._raw = data.removeprefix(self._mark).splitlines(keepends=True)
        opening = b"\n".join(line.rstrip(b"\r\n") for line in self._raw[:2])
        declared = re.sub(rb"[\x80-\xff]", b"?", opening)
        self.encoding = tokenize.detect_encoding(io.BytesIO(declared).readline)[0]
        self._lines = [line.rstrip(b"\r\n").decode(self.encoding, "replace") for line in self._raw]
        self._text = "".join(f"{line}\n" for line in self._lines)

    @property
    def words(self) -> set[str]:
        """The names that its code uses or binds anywhere, even in a branch that did not run."""
        found = set()
        for node in ast.walk(ast.parse(self._text)):
            for field in ("id", "name", "asname", "arg"):
                found.add(str(getattr(node, field, "")).partition(".")[0])
        return found

    def annotated(self, proposals: Proposals) -> bytes:
        try:
            wrapper = MetadataWrapper(cst.parse_module(self._text), unsafe_skip_copy=True)
        except cst.ParserSyntaxError as error:
            raise ScriptError(f"libcst cannot parse line {error.raw_line} of the file") from None
        raw = list(self._raw)
        insertions = list(_Planner(wrapper, self._lines, proposals).insertions())
        for line, column, text in sorted(insertions, key=lambda it: it[:2])[::-1]:
            start = len(self._lines[line - 1][:column].encode(self.encoding, "replace"))
            if column == len(self._lines[line - 1]):  # a comment may not be of the encoding
                start = len(self._raw[line - 1].rstrip(b"\r\n"))
            added = text.encode(self.encoding).replace(b"\n", self._ending(line))
            raw[line - 1] = raw[line - 1][:start] + added + raw[line - 1][start:]
        result = self._mark + b"".join(raw)
        if _skeleton(result) != _skeleton(self._mark + b"".join(self._raw)):
            raise ScriptError("the file is laid out in a way that cannot be annotated safely")
        return result

    def _ending(self, line: int) -> bytes:
        """That of this line or, for a last line that has none, of the one before."""
        endings = (raw[len(raw.rstrip(b"\r\n")) :] for raw in self._raw[line - 1 :: -1])
        return next(filter(None, endings), b"\n")


class _Planner:
    """Finds where in the file each proposed annotation goes."""

    def __init__(self, wrapper: MetadataWrapper, lines: list[str], proposals: Proposals) -> None:
        self._module, self._lines, self._proposals = wrapper.module, lines, proposals
        self._positions = wrapper.resolve(PositionProvider)
        self._bound: set[str] = set()
        """The globals that are sure to exist by the statement in hand."""
        self._imports: set[str] = set()

    def insertions(self) -> Iterator[_Insertion]:
        for statement in self._module.body:
            yield from self._within(statement, "")
            self._bound.update(_names_bound(statement))
        if self._imports:
            yield self._import_block("\n".join(sorted(self._imports, key=_import_order)))

    def _within(self, node: cst.CSTNode, prefix: str) -> Iterator[_Insertion]:
        if isinstance(node, cst.ClassDef):
            name, span = prefix + node.name.value, self._positions[node]
            for (meant, line), attributes in self._proposals.attributes.items():
                is_meant = meant == name and span.start.line <= line <= span.end.line
                if is_meant and attributes and _is_plain(node):
                    yield from self._attributes(node, attributes)
            prefix = f"{name}."
        if isinstance(node, cst.FunctionDef):
            first = self._start(node.decorators[0] if node.decorators else node).line
            if (found := self._proposals.signatures.get(first)) and _is_plain(node):
                yield from self._signature(node, found)
        elif not isinstance(node, cst.BaseExpression | cst.SimpleStatementLine):
            for child in node.children:
                yield from self._within(child, prefix)

    def _attributes(self, node: cst.ClassDef, found: dict[str, str]) -> Iterator[_Insertion]:
        if not isinstance(suite := node.body, cst.IndentedBlock):
            return
        opening = _opening(suite.body, _DECLARATION)
        line = self._start(opening[-1].trailing_whitespace if opening else suite.header).line
        indent = re.match(r"\s*", self._lines[self._start(suite.body[0]).line - 1])
        assert indent
        text = "".join(f"\n{indent[0]}{name}: {self._word(it)}" for name, it in found.items())
        above = "\n" * bool(opening and matchers.matches(opening[-1], _DOCSTRING))
        yield self._after(line, above + text + "\n" * self._is_filled(line + 1))

    def _signature(self, node: cst.FunctionDef, found: dict[str, str]) -> Iterator[_Insertion]:
        for parameter, _ in parameters_of(node.params):
            if parameter.annotation or parameter.star or parameter.name.value not in found:
                continue
            end, text = self._positions[parameter.name].end, self._word(found[parameter.name.value])
            yield _Insertion(end.line, end.column, f": {text}")
            if parameter.default and self._lines[end.line - 1][end.column :].startswith("="):
                yield _Insertion(end.line, end.column, " ")
                if self._lines[end.line - 1][end.column + 1 :][:1].strip():
                    yield _Insertion(end.line, end.column + 1, " ")
        if RESULT in found and not node.returns:
            start = self._start(node.whitespace_before_colon)
            yield _Insertion(start.line, start.column, f" -> {self._word(found[RESULT])}")

    def _word(self, annotation: str) -> str:
        """In quotes if Python would come to it before one of its names exists."""
        needs = self._proposals.needs
        names = needs.keys() & re.findall(r"(?<![\w.])\w+", annotation)
        self._imports.update(filter(None, map(needs.get, names)))
        is_ready = all(needs[name] or name in self._bound for name in names)
        return annotation if is_ready else f'"{annotation}"'

    def _import_block(self, block: str) -> _Insertion:
        if opening := _opening(self._module.body, _IMPORT):
            line = self._start(opening[-1].trailing_whitespace).line
            above = "\n" * matchers.matches(opening[-1], _DOCSTRING)
            return self._after(line, f"{above}\n{block}")
        first = self._module.body[0]
        line = self._start(next(iter(getattr(first, "decorators", ())), first)).line
        # A comment stays with the statement below it, and the first two lines may be special.
        while line > 1 and self._lines[line - 2].startswith("#"):
            if line <= 3 and re.match(r"#!|#.*coding[:=]", self._lines[line - 2]):
                break
            line -= 1
        return _Insertion(line, 0, f"{block}\n\n\n")

    def _start(self, node: cst.CSTNode) -> CodePosition:
        return self._positions[node].start

    def _after(self, line: int, text: str) -> _Insertion:
        return _Insertion(line, len(self._lines[line - 1]), text)

    def _is_filled(self, line: int) -> bool:
        return line <= len(self._lines) and bool(self._lines[line - 1].strip())


def _opening(
    body: Sequence[cst.CSTNode], kind: matchers.SimpleStatementLine
) -> list[cst.SimpleStatementLine]:
    """The docstring, and the statements of this kind that come straight after it."""
    found: list[cst.SimpleStatementLine] = []
    for statement in body:
        if not matchers.matches(statement, kind if found else kind | _DOCSTRING):
            break
        found.append(cst.ensure_type(statement, cst.SimpleStatementLine))
    return found


def _is_plain(node: cst.ClassDef | cst.FunctionDef) -> bool:
    names = (get_full_name_for_node(it.decorator) or "" for it in node.decorators)
    return all(name.rpartition(".")[2] in _HARMLESS_DECORATORS for name in names)


def _names_bound(statement: cst.CSTNode) -> Iterator[str]:
    if isinstance(statement, cst.ClassDef):
        yield statement.name.value
    for part in statement.body if isinstance(statement, cst.SimpleStatementLine) else ():
        if isinstance(part, cst.Import | cst.ImportFrom) and isinstance(part.names, Sequence):
            yield from (
                (it.evaluated_alias or it.evaluated_name).split(".")[0] for it in part.names
            )


def _import_order(statement: str) -> tuple[bool, str]:
    return "numpy" in statement, statement


def _skeleton(data: bytes) -> str | None:
    """The program, less its annotations and imports."""
    try:
        tree = ast.parse(data)
    except SyntaxError:
        return None
    for node in ast.walk(tree):
        vars(node).update(dict.fromkeys(vars(node).keys() & {"annotation", "returns"}))
        if isinstance(node, ast.Module | ast.ClassDef):
            node.body = [it for it in node.body if not _is_addition(it)]
    return ast.dump(tree)


def _is_addition(statement: ast.stmt) -> bool:
    is_bare = isinstance(statement, ast.AnnAssign) and statement.value is None
    return is_bare or isinstance(statement, ast.Import | ast.ImportFrom)
