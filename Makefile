# Each target sets up what it needs in $(VENV). Only Python 3.10 or later and make are required.
PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin

.PHONY: demo test lint docs bench clean

demo: $(VENV)/.has-core
	$(BIN)/daskshard demo demo

test: $(VENV)/.has-test
	$(BIN)/python -m pytest --numprocesses 2 --dist loadfile $(ARGS)

lint: $(VENV)/.has-lint
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy
	$(BIN)/lint-imports

docs: $(VENV)/.has-docs
	$(BIN)/mkdocs build --strict

# To race the Smart Pixels script too: make bench ARGS="--script FILE --script-python PYTHON"
bench: $(VENV)/.has-bench
	$(BIN)/python -m compileall -q daskshard benchmarks
	$(BIN)/python -m benchmarks.speed $(ARGS)

clean:
	rm -rf $(VENV) demo site benchmarks/data

$(BIN)/pip:
	$(PYTHON) -m venv $(VENV)

$(VENV)/.has-core: pyproject.toml | $(BIN)/pip
	$(BIN)/pip install --quiet --editable .
	touch $@

$(VENV)/.has-%: pyproject.toml | $(BIN)/pip
	$(BIN)/pip install --quiet --editable ".[$*]"
	touch $@
