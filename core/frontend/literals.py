"""The values of literals, and of the text in f-strings."""

from __future__ import annotations

import ast
import re

import libcst as cst

from recursive.core.frontend.source import fingerprint
from recursive.core.frontend.syntax import Syntax
from recursive.core.objects.introspection import code_objects

NOT_A_LITERAL = object()

_KEYWORDS = {"None": None, "True": True, "False": False, "__debug__": __debug__}
_BRACES = r"\{\{|\}\}"
_ESCAPES = r"""\\(?:N\{[^}]*\}|[0-7]{1,3}|x\w{2}|u\w{4}|U\w{8}|[\n\\'"abfnrtv])"""


def literal_value(node: cst.CSTNode) -> object:
    match node:
        case cst.Name():
            return _KEYWORDS.get(node.value, NOT_A_LITERAL)
        case cst.Integer() | cst.Float() | cst.Imaginary() | cst.SimpleString():
            return node.evaluated_value
        case cst.UnaryOperation(
            operator=cst.Minus(),
            expression=cst.Integer() | cst.Float() | cst.Imaginary() as number,
        ):
            return -number.evaluated_value
        case cst.Ellipsis():
            return ...
        case cst.ConcatenatedString() if (joined := node.evaluated_value) is not None:
            return joined
    return NOT_A_LITERAL


def docstring_of(node: cst.FunctionDef) -> str | None:
    """As this Python stores it, which depends on its version and on `-OO`."""
    text = node.get_docstring(clean=False)
    code = compile(repr(text), "", "exec", dont_inherit=True)
    return code.co_consts[0] if code.co_names else None


def folded_set(syntax: Syntax, node: cst.Set) -> frozenset[object] | None:
    """The running code's constant for this display. One from a `.pyc` file has its own order."""
    constants = (
        (it for code in code_objects(syntax.code) for it in code.co_consts) if syntax.code else ()
    )
    if not (candidates := [it for it in constants if type(it) is frozenset]):
        return None
    try:
        alone = compile(f"_ in ({syntax.text(node)})", "", "eval", dont_inherit=True)
    except SyntaxError:  # a `yield`, which is no constant
        return None
    if alone.co_names != ("_",) or type(wanted := alone.co_consts[-1]) is not frozenset:
        return None
    return next((it for it in candidates if fingerprint(it) == fingerprint(wanted)), None)


def text_of(part: cst.FormattedStringText, is_raw: bool) -> str:
    return re.sub(_BRACES if is_raw else f"{_ESCAPES}|{_BRACES}", _unescape, part.value)


def _unescape(match: re.Match[str]) -> str:
    text = match[0]
    return str(ast.literal_eval(f'"{text}"')) if text[0] == "\\" else text[0]
