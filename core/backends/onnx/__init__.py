"""Typed graphs to ONNX models, by abstract interpretation.

Once `passes/legalise` has removed unions and early jumps, objects, views and lists exist only while
translating: `values.py` has their forms, and `CellContents` says which tensor each array holds at
present, which makes writes functional. Only `protos.py` imports the `onnx` package.
"""
