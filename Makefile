# Each target sets up what it needs. Choose an interpreter with `make test PYTHON=python3.12`.
PYTHON ?= python3
VENV := .venv-$(shell $(PYTHON) -c 'import sys; print("%d.%d" % sys.version_info[:2])')
BIN := $(VENV)/bin

.PHONY: demo test lint docs bench clean-kernels

demo: $(VENV)/has-base
	$(BIN)/countwise demo -o demo --overwrite

test: $(VENV)/has-test
	$(BIN)/pytest -q --numprocesses auto --maxprocesses 4 --dist loadfile

lint: $(VENV)/has-lint
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy
	$(BIN)/lint-imports

docs: $(VENV)/has-docs
	$(BIN)/python docs/generate.py
	$(BIN)/mkdocs build --strict

bench: $(VENV)/has-bench
	$(if $(DATA),,$(error Name the counts: make bench DATA=counts.h5ad))
	$(BIN)/python benchmarks/workflow.py "$(DATA)"

clean-kernels:
	find src -name '*.nb[ic]' -delete

$(VENV)/has-base: pyproject.toml
	$(PYTHON) -m venv $(VENV)
	$(BIN)/pip install --quiet --editable .
	touch $@

$(VENV)/has-%: $(VENV)/has-base
	$(BIN)/pip install --quiet --editable '.[$*]'
	touch $@
