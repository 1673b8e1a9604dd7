PYTHON ?= python3
BIN := .venv/bin
INSTALL := $(BIN)/python -m pip install --quiet --constraint constraints.txt
PACKAGING := pyproject.toml setup.cfg constraints.txt
BENCH ?= kernels

.PHONY: demo test lint bench mindspore

demo: .venv/installed
	$(BIN)/daskproc demo

test: .venv/installed-dev
	$(BIN)/python -m pytest --numprocesses auto --maxprocesses 4 --dist loadfile

lint: .venv/installed-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

# BENCH names a file in benchmarks/. The peers of all but the first come with the tests' packages.
bench: .venv/installed$(if $(filter-out kernels,$(BENCH)),-dev)
	$(BIN)/python -m benchmarks.$(BENCH)

# MindSpore is a peer for tests and benchmarks. It pins its own NumPy, so it lives apart.
mindspore: .venv-mindspore/installed

$(BIN)/python:
	$(PYTHON) -m venv .venv

.venv/installed: $(PACKAGING) | $(BIN)/python
	$(INSTALL) --editable .
	touch $@

.venv/installed-dev: $(PACKAGING) | $(BIN)/python
	$(INSTALL) --editable '.[dev]'
	touch $@ .venv/installed

.venv-mindspore/installed:
	$(PYTHON) -m venv .venv-mindspore
	.venv-mindspore/bin/python -m pip install --quiet mindspore==2.10.0
	touch $@
