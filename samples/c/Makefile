# `make` exports the filter, links it into a C program, and runs that.

PYTHON ?= ../../.venv/bin/python
BUILD ?= build
CFLAGS ?= -std=c99 -O2 -Wall -Werror

.PHONY: run clean

run: $(BUILD)/echo
	$<

$(BUILD)/echo: main.c $(BUILD)/echo.o
	$(CC) $(CFLAGS) -I$(BUILD) -o $@ $^ -lm

# This writes echo.h too.
$(BUILD)/echo.o: export.py ../echo_canceller.py
	PYTHONPATH=../.. $(PYTHON) export.py $(BUILD)

clean:
	rm -rf $(BUILD)
