# Each target sets up what it needs in $(VENV). Only Python 3.10 or later and make are required.
PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin

.PHONY: demo test fuzz lint docs bench clean

demo: $(VENV)/.has-core
	$(BIN)/daskshard demo demo

# tests/conftest.py puts the longest files first. Tests start many interpreters, which need bytecode.
test: export PYTHONDONTWRITEBYTECODE =
test: $(VENV)/.has-test
	$(BIN)/python -m pytest --quiet --disable-warnings --numprocesses 2 --dist loadfile \
		--no-loadscope-reorder $(ARGS)

fuzz: $(VENV)/.has-fuzz
	$(BIN)/python -m tests.fuzz $(ARGS)

lint: $(VENV)/.has-lint
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy
	$(BIN)/lint-imports

docs: $(VENV)/.has-docs
	$(BIN)/mkdocs build --strict

# ARGS="--help" lists the cases. The peers pin packages of ours, so they get their own environment.
bench:
	$(MAKE) --no-print-directory VENV=$(VENV)-bench $(VENV)-bench/.has-bench
	$(VENV)-bench/bin/python -m compileall -q daskshard benchmarks
	$(VENV)-bench/bin/python -m benchmarks $(ARGS)

clean:
	rm -rf $(VENV) $(VENV)-bench demo site benchmarks/data

$(BIN)/pip:
	$(PYTHON) -m venv $(VENV)

$(VENV)/.has-core: pyproject.toml | $(BIN)/pip
	$(BIN)/pip install --quiet --editable .
	touch $@

$(VENV)/.has-%: pyproject.toml | $(BIN)/pip
	$(BIN)/pip install --quiet --editable ".[$*]"
	touch $@
