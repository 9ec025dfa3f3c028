"""A program whose first call is sure to raise gets no plan, and so would test little."""

import ast
import traceback

from fuzz.runs import Run

_PATH = "<repairing>"


def repair(source):
    """Drop the statements of `Model.forward` at which the first call raises. None if the last."""
    tree = ast.parse(source)
    model = next(node for node in tree.body if getattr(node, "name", "") == "Model")
    body = model.body[1].body
    while (error := _first_error(tree)) is not None:
        frames = traceback.extract_tb(error.__traceback__)
        lines = [frame.lineno for frame in frames if frame.filename == _PATH]
        culprits = (it for line in lines for it in body if it.lineno <= line <= it.end_lineno)
        if (culprit := next(culprits, None)) is None:
            return None
        if culprit is not body[-1]:
            body.remove(culprit)
        elif not (isinstance(error, NameError) and _drop_unbound(culprit.value, error)):
            return None
    return ast.unparse(tree) + "\n"


def _first_error(tree):
    with Run(compile(tree, _PATH, "exec")) as run:
        _, error = run.call(0)
    return None if isinstance(error, RuntimeWarning) else error  # that one is what is tested


def _drop_unbound(result, error):
    items = result.elts if isinstance(result, ast.Tuple) else []
    unbound = [item for item in items if f"'{ast.unparse(item)}'" in str(error)]
    for item in unbound:
        items.remove(item)
    return bool(unbound)
