"""From a Python function to its generic graph.

`source` finds the text, `syntax` parses it, `statements` and `expressions` write a draft with a
`DraftBuilder`, and `ssa` finishes that. libcst is imported only at the first parse.
"""

from recursive.core.frontend.functions import definition_of, graph_of
from recursive.core.frontend.source import NoSourceError

__all__ = ["NoSourceError", "definition_of", "graph_of"]
