"""Loop nests over strided arrays: element-wise maps, reductions, gathers and matrix products.

Kernels are vectorised here, not by LLVM, and kept short, because compile time grows with every
copy of a loop body. The caller has checked the shapes. Sizes may be 0, strides may be negative or
0, and data need only be aligned to its elements.
"""

from recursive.core.backends.llvm.kernels.elementwise import emit_map
from recursive.core.backends.llvm.kernels.gather import emit_gather
from recursive.core.backends.llvm.kernels.matmul import emit_matmul
from recursive.core.backends.llvm.kernels.reduce import emit_reduce

__all__ = ["emit_gather", "emit_map", "emit_matmul", "emit_reduce"]
