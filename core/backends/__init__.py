"""The back ends: LLVM code for this process or for C, and ONNX models."""
