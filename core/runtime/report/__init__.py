"""What `explain` gives.

`listings`, `inferred`, `kernels` and `steps` each read one thing from a specialised
graph. `report` gathers them as plain data, which `text`, `page` and `picture` lay out.
"""

from recursive.core.runtime.report.report import Report

__all__ = ["Report"]
