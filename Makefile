PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
READY := $(VENV)/.installed
TYPING := build/typing
PACKAGES := $(patsubst %/__init__.py,%,$(wildcard recursive/*/__init__.py))
FUZZ_PROGRAMS ?= 20000
FUZZ_ARCHIVES ?= 10000
FUZZ_SEED ?= 0

.PHONY: bench docs hub demo test fuzz fuzz-archives lint typecheck format clean

demo: $(READY)
	$(BIN)/python -m samples

# Downloads about 530 MB of weights from Hugging Face, once.
hub: $(READY)
	$(BIN)/python -m pip install --quiet --editable '.[hub]'
	$(BIN)/python -m samples.hub

# Compares with the peers that are installed. docs/performance.md lists the flags.
bench: $(READY)
	$(BIN)/python -m benchmarks $(BENCH_FLAGS)

test: $(READY)
	$(BIN)/python -m pytest --numprocesses auto --maxprocesses 4

fuzz: $(READY)
	RECURSIVE_CACHE_DIR= PYTHONPATH=tests $(BIN)/python -m fuzz --programs $(FUZZ_PROGRAMS) --seed $(FUZZ_SEED) $(FUZZ_FLAGS)

fuzz-archives: $(READY)
	RECURSIVE_CACHE_DIR= PYTHONPATH=tests $(BIN)/python -m archive_fuzzer $(FUZZ_ARCHIVES) $(FUZZ_SEED)

lint: $(READY)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .

# mypy does not read setuptools' package-dir, so it gets the installed layout as a folder of links.
typecheck: $(READY)
	@mkdir -p $(TYPING)/recursive
	@find $(TYPING)/recursive -type l ! -exec test -e {} \; -exec rm {} +
	@for source in recursive/*.py recursive/py.typed $(PACKAGES) core annotations; do \
		link=$(TYPING)/recursive/$${source##*/}; \
		test -L $$link || ln -s ../../../$$source $$link; \
	done
	@test -L $(TYPING)/samples || ln -s ../../samples $(TYPING)/samples
	cd $(TYPING) && $(abspath $(BIN))/mypy --config-file ../../pyproject.toml --strict -p recursive -p samples

docs: $(READY)
	$(BIN)/python -m recursive.core.rules.support_page > docs/support.md

format: $(READY)
	$(BIN)/ruff check --fix .
	$(BIN)/ruff format .

clean:
	rm -rf build dist *.egg-info .pytest_cache .ruff_cache

$(READY): pyproject.toml
	test -x $(BIN)/python || $(PYTHON) -m venv $(VENV)
	$(BIN)/python -m pip install --quiet --editable '.[dev]'
	touch $@
