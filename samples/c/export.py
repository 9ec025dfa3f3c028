"""Write `echo.h` and `echo.o` into the folder that the command line names."""

import sys

import recursive
from samples.echo_canceller import EchoCanceller

if __name__ == "__main__":
    canceller = recursive.script(EchoCanceller(taps=16), methods=["step"])
    recursive.to_native(canceller, sys.argv[1], {"step": (0.0, 0.0)}, name="echo")
