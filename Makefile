PYTHON ?= python3
BIN := .venv/bin
# pip compiles bytecode as it installs, which halves the import time of Beam and TensorFlow.
INSTALL := $(BIN)/python -m pip install --quiet --compile --constraint constraints.txt --editable
RESOLVE := $(BIN)/uv pip compile --quiet --python $(BIN)/python pyproject.toml

.PHONY: demo test service-test lint benchmark scale kill-test year-test constraints resolve

demo: .venv/installed
	$(BIN)/python examples/quickstart.py

test: .venv/installed-dev
	$(BIN)/python -m compileall -q shardwright
	$(BIN)/python -m pytest -n 2 --dist loadfile -m "not (services or recompiles)"

service-test: .venv/installed-dev
	$(BIN)/python -m pytest -n 2 --dist loadfile -m "services or recompiles"

lint: .venv/installed-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

benchmark: .venv/installed-dev
	$(BIN)/python -m benchmarks $(ARGS)

scale: .venv/installed-dev
	$(BIN)/python -m benchmarks.scale $(ARGS)

kill-test: .venv/installed-dev
	KILL_ROUNDS=200 $(BIN)/python -m pytest -s tests/pipelines/test_kills.py

year-test: .venv/installed-dev
	DAYS=365 $(BIN)/python -m pytest -s tests/pipelines/test_year.py -k daily

constraints: .venv/installed-dev
	$(RESOLVE) --all-extras --universal --python-version 3.11 --no-header --no-annotate -o constraints.txt

# The pins for each supported Python, and the ranges for the platforms that are not tested.
resolve: .venv/installed-dev
	for python in 3.11 3.12 3.13; do \
	  $(RESOLVE) --all-extras --python-version $$python -c constraints.txt > /dev/null || exit; done
	for platform in aarch64-manylinux_2_28 aarch64-apple-darwin; do \
	  MACOSX_DEPLOYMENT_TARGET=14.0 $(RESOLVE) --python-platform $$platform > /dev/null || exit; done

$(BIN)/python:
	$(PYTHON) -m venv .venv

.venv/installed: pyproject.toml constraints.txt | $(BIN)/python
	$(INSTALL) .
	touch $@

.venv/installed-dev: pyproject.toml constraints.txt | $(BIN)/python
	$(INSTALL) '.[dev]'
	touch $@ .venv/installed
