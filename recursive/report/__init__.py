"""What `explain` gives.

`listings` reads the specialiser's visits, and `core/drawing` reads the typed graph.
`report` gathers what they find as plain data, which `text` and `page` lay out.
"""

from recursive.report.report import Report

__all__ = ["Report"]
