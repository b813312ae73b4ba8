PYTHON ?= python3
BIN := .venv/bin
PYTEST := $(BIN)/pytest --numprocesses 2 --dist loadgroup --no-loadscope-reorder

.PHONY: demo test test-all lint dist api

demo: .venv/has-pij
	$(BIN)/pij demo --out out/demo --overwrite

test: .venv/has-tests
	$(PYTEST) -m "not long"

test-all: .venv/has-tests
	$(BIN)/python -m pip install --quiet --editable ".[tfds]"
	$(PYTEST)

lint: .venv/has-tests
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/lint-imports --no-cache --no-logo
	$(BIN)/mypy

dist: .venv/has-tests
	$(BIN)/python -m build

api: .venv/has-tests
	$(BIN)/pdoc --docformat google --output-directory out/api pij

.venv/has-pij: pyproject.toml
	@$(PYTHON) -c 'import sys; sys.exit(None if sys.version_info >= (3, 11) else "pij needs Python 3.11 or newer. Name one: make PYTHON=python3.11")'
	$(PYTHON) -m venv .venv
	$(BIN)/python -m pip install --quiet --editable .
	touch $@

.venv/has-tests: .venv/has-pij
	$(BIN)/python -m pip install --quiet --editable ".[test]"
	touch $@
