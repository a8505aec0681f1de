# Every target needs only make and Python 3.11 or later. See docs/development.md.

PYTHON ?= python3
BIN := .venv/bin
INSTALL := $(BIN)/python -m pip install --quiet --disable-pip-version-check --constraint .ci/constraints.txt

.PHONY: demo test lint sandbox bench generate

demo: .venv/installed
	$(BIN)/webhook-proxy demo

test: lint
	$(BIN)/python -m pytest $(ARGS)

lint: .venv/installed-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

sandbox: .venv/installed-dev
	$(BIN)/python -m tests.sandbox

bench: .venv/installed-dev
	$(BIN)/python -m tests.benchmarks $(ARGS)

generate: .venv/installed-dev
	$(BIN)/python -m tests.generate

$(BIN)/pip:
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11) and "Python 3.11 or later is needed: try make PYTHON=python3.12")'
	$(PYTHON) -m venv .venv

.venv/installed: pyproject.toml .ci/constraints.txt | $(BIN)/pip
	$(INSTALL) --editable .
	@touch $@

.venv/installed-dev: pyproject.toml .ci/constraints.txt | $(BIN)/pip
	$(INSTALL) --editable '.[dev]'
	@touch .venv/installed $@
