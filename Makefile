PYTHON ?= python3
BIN := $(CURDIR)/.venv/bin
export PATH := $(BIN):$(PATH)

.PHONY: demo test lint install

demo: install
	"$(BIN)/orchestrator" play -t local playbooks/demo.yaml
	"$(BIN)/orchestrator" play -t local playbooks/debug-loop.yaml

# `make test INVENTORY=FILE` runs the harmless end-to-end tests on that inventory's default target.
test: install
	$(if $(INVENTORY),TEST_INVENTORY="$(abspath $(INVENTORY))" "$(BIN)/pytest" tests/e2e -k "[real","$(BIN)/pytest" -n 2)

lint: install
	"$(BIN)/ruff" check .
	"$(BIN)/ruff" format --check .
	"$(BIN)/mypy"
	"$(BIN)/lint-imports"

install: .venv/installed

.venv/installed: pyproject.toml
	$(PYTHON) -m venv .venv
	"$(BIN)/pip" install --quiet torch==2.13.0
	"$(BIN)/pip" install --quiet --editable ".[trainer,dev]"
	touch $@
