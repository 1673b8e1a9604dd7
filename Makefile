PYTHON ?= python3
BIN := .venv/bin
# UV=uv installs with uv instead of pip, in a tenth of the time.
VENV := $(if $(UV),$(UV) venv --quiet --seed --allow-existing --python $(PYTHON),$(PYTHON) -m venv)
pip-install = $(if $(UV),$(UV) pip install --python $1/bin/python,$1/bin/python -m pip install) --quiet
INSTALL := $(call pip-install,.venv) --constraint constraints.txt
PACKAGING := pyproject.toml setup.cfg constraints.txt
BENCH ?= kernels

.PHONY: demo test test-all test-peers test-windows test-slurm test-hosts lint docs bench check-gpu mindspore

demo: .venv/installed
	$(BIN)/daskproc demo

test: .venv/installed-dev
	$(BIN)/python -m pytest --numprocesses auto --maxprocesses 4 --dist loadfile --no-loadscope-reorder

# Also the tests marked `thorough`, and three times the examples in property tests.
test-all:
	DASKPROC_TEST_ALL=1 PYTEST_ADDOPTS="-m ''" $(MAKE) test

test-peers: .venv-peers/installed
	.venv-peers/bin/python -m pytest tests/training/with_peers.py

# These three need root on Debian, where they install what they lack. TESTS narrows the first.
test-windows:
	.ci/wine-python install --extra dev pip
	.ci/wine-python -m pytest $(TESTS)

test-slurm: .venv/installed-dev
	.ci/apt-install iproute2 slurm-wlm munge openmpi-bin libpmix-dev
	$(BIN)/python -m pytest --verbose tests/trials/on_slurm.py

test-hosts: .venv/installed-dev
	.ci/apt-install iproute2 openssl vde-switch vde-wirefilter
	$(BIN)/python -m pytest --verbose tests/trials/on_hosts.py

docs: .venv/installed-dev
	$(BIN)/zensical build --strict --clean

lint: .venv/installed-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports
	$(BIN)/python -m tests.public_api

# BENCH names a file in benchmarks/. The peers of all but the first are in the extra `bench`.
bench: .venv/installed$(if $(filter-out kernels,$(BENCH)),-bench)
	$(BIN)/python -m benchmarks.$(BENCH)

# It installs nothing, so that it runs on a machine with no network. PYTHON names the interpreter.
check-gpu:
	$(if $(and $(filter file,$(origin PYTHON)),$(wildcard .venv/installed-dev)),$(BIN)/python,$(PYTHON)) -m benchmarks.check_gpu

# MindSpore is a peer for tests and benchmarks. It pins its own NumPy, so it lives apart.
mindspore: .venv-mindspore/installed

$(BIN)/python:
	$(VENV) .venv

.venv/installed: $(PACKAGING) | $(BIN)/python
	$(INSTALL) --editable '.[tomo]'
	touch $@

.venv/installed-dev: $(PACKAGING) | $(BIN)/python
	$(INSTALL) --editable '.[dev]'
	touch $@ .venv/installed

.venv/installed-bench: .venv/installed-dev
	$(INSTALL) --editable '.[bench]'
	touch $@

.venv-mindspore/installed:
	$(VENV) .venv-mindspore
	$(call pip-install,.venv-mindspore) mindspore==2.10.0
	touch $@

.venv-peers/installed:
	$(VENV) .venv-peers
	$(call pip-install,.venv-peers) --editable '.[parquet]' torch datasets pytest hypothesis
	touch $@
