PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
PYTEST := $(BIN)/pytest --numprocesses 2 --dist loadgroup --no-loadscope-reorder

.PHONY: demo test test-quick test-all lint dist api

demo: $(VENV)/has-pij
	$(BIN)/pij demo --out out/demo --overwrite

test: $(VENV)/has-test
	$(PYTEST) -m "not long"

test-quick: $(VENV)/has-test
	$(PYTEST) -m quick

test-all: $(VENV)/has-test-all
	$(PYTEST)

lint: $(VENV)/has-lint
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/lint-imports --no-cache --no-logo
	$(BIN)/mypy

dist: $(VENV)/has-dist
	$(BIN)/python -m build

api: $(VENV)/has-api
	$(BIN)/pdoc --docformat google --output-directory out/api pij

$(VENV)/pyvenv.cfg:
	@$(PYTHON) -c 'import sys; sys.exit(None if sys.version_info >= (3, 11) else "pij needs Python 3.11 or newer. Name one: make PYTHON=python3.11")'
	$(PYTHON) -m venv $(VENV)

$(VENV)/has-pij: pyproject.toml | $(VENV)/pyvenv.cfg
	$(BIN)/python -m pip install --quiet --editable .
	touch $@

# A target installs only the extra of its own name.
$(VENV)/has-%: pyproject.toml | $(VENV)/pyvenv.cfg
	$(BIN)/python -m pip install --quiet --editable ".[$*]"
	touch $@
