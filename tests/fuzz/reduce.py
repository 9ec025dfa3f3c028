"""Makes a failing program small, by cutting its syntax tree for as long as the fault stays."""

import ast

_FIXED = ("__init__", "level", "reach", "keeper")


def reduce(source, still_fails):
    tree = ast.parse(source)

    def is_kept():
        return still_fails(ast.unparse(tree))

    smallest = None
    while smallest != (smallest := ast.unparse(tree)):
        for function in [node for node in ast.walk(tree) if isinstance(node, ast.FunctionDef)]:
            if function.name == "calls":
                _drop_calls(function.body, is_kept)
            elif function.name not in _FIXED:
                _shrink(function, is_kept)
    return smallest


def _drop_calls(body, is_kept):
    for statement in [node for node in reversed(body) if isinstance(node, ast.Expr)]:
        end = start = body.index(statement)
        while isinstance(body[start - 1], ast.Assign) and start > 1:  # its arguments
            start -= 1
        before = list(body)
        del body[start : end + 1]
        if not is_kept():
            body[:] = before


def _shrink(node, is_kept):
    is_while = isinstance(node, ast.While)  # its test and first statement make it end
    for field, child in ast.iter_fields(node):
        if isinstance(child, list):
            for item in reversed(child[is_while:]):
                _shrink_item(node, child, item, is_kept)
        elif isinstance(child, ast.expr) and not is_while:
            for smaller in _operands(child):
                setattr(node, field, smaller)
                if is_kept():
                    break
                setattr(node, field, child)
            _shrink(getattr(node, field), is_kept)


def _shrink_item(owner, items, item, is_kept):
    if isinstance(item, ast.Assign) and ast.unparse(item.targets[0]) == "reached":
        return  # without it, `script` is right to copy what the model shares
    if isinstance(item, ast.stmt):
        nothing = [] if len(items) > 1 else [ast.Pass()]
        options = [] if isinstance(item, ast.Pass) else [nothing]
        options += filter(None, [getattr(item, "body", None), getattr(item, "orelse", None)])
    elif isinstance(item, ast.expr):
        options = [[]] * isinstance(owner, ast.Tuple) + [[part] for part in _operands(item)]
    else:
        options = []
    is_replaced = any(_try_items(items, item, option, is_kept) for option in options)
    if isinstance(item, ast.AST) and not is_replaced:
        _shrink(item, is_kept)


def _try_items(items, item, replacement, is_kept):
    before, position = list(items), items.index(item)
    items[position : position + 1] = replacement
    if not (kept := is_kept()):
        items[:] = before
    return kept


def _operands(node):
    """The expressions inside `node` that could stand in its place."""
    if isinstance(node, ast.Call):
        owner = [node.func.value] if isinstance(node.func, ast.Attribute) else []
        parts = [*owner, *node.args]
    elif isinstance(node, ast.Attribute) or isinstance(getattr(node, "ctx", None), ast.Store):
        parts = []
    else:
        parts = [child for child in ast.iter_child_nodes(node) if isinstance(child, ast.expr)]
    return [
        p for p in parts if not isinstance(p, ast.Slice) and ast.unparse(p) not in ("np", "self")
    ]
