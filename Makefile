# All but test-node need only make and Python 3.11 to 3.15. See docs/internals/development.md.

PYTHON ?= python3
VENV := .venv
BIN := $(VENV)/bin
INSTALL := $(BIN)/python -m pip install --quiet --disable-pip-version-check --constraint .ci/constraints.txt
VERSION := $(shell sed -n 's/^__version__ = "\(.*\)"/\1/p' proxy/__init__.py)

.PHONY: demo quick test test-node lint faults mixes sandbox bench generate check-tag dist

demo: $(VENV)/installed
	$(BIN)/webhook-proxy demo

# More workers than cores, because these tests mostly wait for a proxy to reload its files.
quick: lint
	$(BIN)/python -m pytest -m 'not control_plane and not installs' --numprocesses=4 --dist=loadfile $(ARGS)

test: lint
	$(BIN)/python -m pytest --numprocesses=3 --dist=loadfile $(ARGS)

test-node: $(VENV)/installed-dev
	$(BIN)/python -m tests.node $(ARGS)

lint: $(VENV)/installed-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

faults: $(VENV)/installed-dev
	FAULT_SECONDS=$${FAULT_SECONDS:-300} FAULT_SEED=$${FAULT_SEED:-$$(date +%s)} \
		$(BIN)/python -m pytest -s tests/e2e/test_faults.py

mixes: $(VENV)/installed-dev
	MIXES=$${MIXES:-40} MIX_SEED=$${MIX_SEED:-$$(date +%s)} $(BIN)/python -m pytest -v tests/e2e/test_generated_mixes.py

sandbox: $(VENV)/installed-dev
	$(BIN)/python -m tests.scripts.sandbox

bench: $(VENV)/installed-dev
	$(BIN)/python -m tests.benchmarks $(ARGS)

generate: $(VENV)/installed-dev
	$(BIN)/python -m tests.scripts.generate

check-tag:
	@test "$$TAG" = v$(VERSION) || { echo "The tag is '$$TAG', but proxy/__init__.py makes it v$(VERSION)." >&2; exit 1; }

dist: $(VENV)/installed-dev
	rm -rf dist
	$(BIN)/python -m tests.scripts.dist $(IMAGE:%=--image=%) $(DIGEST:%=--digest=%)

$(BIN)/pip:
	@$(PYTHON) -c 'import sys; sys.exit(not (3, 11) <= sys.version_info < (3, 16) and "Python 3.11 to 3.15 is needed: try make PYTHON=python3.12")'
	$(PYTHON) -m venv $(VENV)

$(VENV)/installed: pyproject.toml .ci/constraints.txt | $(BIN)/pip
	$(INSTALL) --editable .
	@touch $@

$(VENV)/installed-dev: pyproject.toml .ci/constraints.txt | $(BIN)/pip
	$(INSTALL) --editable '.[dev]'
	@touch $(VENV)/installed $@
