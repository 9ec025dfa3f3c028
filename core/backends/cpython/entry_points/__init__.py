"""The ways from Python into machine code, which need none of the code that emits it."""
