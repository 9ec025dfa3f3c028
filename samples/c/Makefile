# `make` exports the filter, links it into a C program, and runs that.
# It sets up the repository's virtual environment, unless PYTHON names one that has `recursive`.

BUILD ?= build
CFLAGS ?= -std=c99 -O2 -Wall -Werror
ifndef PYTHON
PYTHON := ../../.venv/bin/python
READY := ../../.venv/.installed
endif

.PHONY: run clean

run: $(BUILD)/echo
	$<

$(BUILD)/echo: main.c $(BUILD)/echo.o
	$(CC) $(CFLAGS) -I$(BUILD) -o $@ $^ -lm

# This writes echo.h too.
$(BUILD)/echo.o: ../echo_canceller.py | $(READY)
	$(PYTHON) -m recursive export $<:EchoCanceller.step 0.0 0.0 --native $(BUILD) --name echo

../../.venv/.installed:
	$(MAKE) -C ../.. .venv/.installed

clean:
	rm -rf $(BUILD)
