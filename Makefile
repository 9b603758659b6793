PYTHON ?= python$(shell cat .python-version)
VENV ?= .venv
BIN = $(VENV)/bin
# The extra that brings JAX's plug-in for this machine: cuda, cuda13, tpu, or none.
ACCELERATOR ?= $(if $(shell command -v nvidia-smi),cuda,$(if $(wildcard /dev/accel0 /dev/vfio/0),tpu))

.PHONY: demo test test-slow lint bench check-device

demo: $(VENV)/.sample
	$(BIN)/python -m experiments.mnist_cmmva --dataset=mnist_5k --epochs=40 --workdir=runs/demo

test: $(VENV)/.test
	$(BIN)/python -m pytest -q -n 2 --dist loadfile -m "not slow"

test-slow: $(VENV)/.test
	$(BIN)/python -m pytest -q -n 2 --dist worksteal -m slow

lint: $(VENV)/.lint
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

bench: $(VENV)/.bench
	$(BIN)/python -m benchmarks

check-device: $(VENV)/.sample $(if $(ACCELERATOR),$(VENV)/.$(ACCELERATOR))
	$(BIN)/python -m benchmarks.check_device

# Installs the package with one extra, the first time and after pyproject.toml changes.
$(VENV)/.%: pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install --quiet --no-compile --disable-pip-version-check --editable ".[$*]"
	touch $@

$(BIN)/python:
	$(PYTHON) -m venv $(VENV)
