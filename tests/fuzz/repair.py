"""A program whose first call is sure to raise gets no plan, and so would test little."""

import ast
import traceback
import warnings

_PATH = "<repairing>"


def repair(source):
    """Drop the statements of `Model.forward` at which the first call raises. None if the last."""
    tree = ast.parse(source)
    *_, model, _ = tree.body
    body = model.body[1].body
    while (error := _first_error(tree)) is not None:
        frames = traceback.extract_tb(error.__traceback__)
        line = next(frame.lineno for frame in frames if frame.filename == _PATH)
        culprit = next(node for node in body if node.lineno <= line <= node.end_lineno)
        if culprit is not body[-1]:
            body.remove(culprit)
        elif not (isinstance(error, NameError) and _drop_unbound(culprit.value, error)):
            return None
    return ast.unparse(tree) + "\n"


def _first_error(tree):
    namespace = {}
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        exec(compile(tree, _PATH, "exec"), namespace)
        model, (arguments, *_) = namespace["Model"](), namespace["calls"]()
        try:
            model.forward(*arguments)
        except Exception as error:
            return error
    return None


def _drop_unbound(result, error):
    items = result.elts if isinstance(result, ast.Tuple) else []
    unbound = [item for item in items if f"'{ast.unparse(item)}'" in str(error)]
    for item in unbound:
        items.remove(item)
    return bool(unbound)
