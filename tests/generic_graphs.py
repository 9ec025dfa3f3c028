"""Generic graphs of source text, for tests that need no running function."""

import ast
import warnings

from recursive.core.frontend.source import Location, parse, source_from_text
from recursive.core.frontend.statements import lower
from recursive.core.support.stack import deep_stack


def graphs_from_source(text, path):
    """The graphs of the top-level `def`s. Nothing is run: not decorators, nor other statements."""
    source = source_from_text(text, path)
    with deep_stack(), warnings.catch_warnings():
        warnings.filterwarnings("ignore", category=SyntaxWarning)
        warnings.filterwarnings("ignore", "invalid (octal )?escape", DeprecationWarning)
        tree = parse(source)
        names = compile(tree, path, "exec", dont_inherit=True).co_names
        return {
            node.name: lower(Location(source, node), node.name, (), names)
            for node in tree.body
            if isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef)
        }
