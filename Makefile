PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin

.PHONY: sweep table test test-long test-devices lint bench

sweep: $(VENV)/.product
	$(BIN)/cdfsl-bench sweep sweeps/tau.yaml

table: $(VENV)/.product
	$(BIN)/cdfsl-bench data get eurosat
	$(BIN)/cdfsl-bench data get isic
	$(BIN)/cdfsl-bench sweep sweeps/whole-sets.yaml
	$(BIN)/cdfsl-bench results whole-sets --layout paper --format markdown --interval episodes

test: $(VENV)/.dev
	$(BIN)/python -m pytest --numprocesses 2 --dist loadfile $(ARGS)

test-long: $(VENV)/.dev
	$(BIN)/python -m pytest -m long $(ARGS)

# On the PyTorch and timm that PYTHON has already. It installs neither Ray nor the rest of the service.
test-devices:
	$(PYTHON) -c 'import pydantic, scipy, pytest, hypothesis' 2>/dev/null \
		|| $(PYTHON) -m pip install --quiet --upgrade --target build/devices pydantic scipy pytest hypothesis
	PYTHONPATH=$${PYTHONPATH:+$$PYTHONPATH:}build/devices $(PYTHON) -m pytest tests/devices $(ARGS)

lint: $(VENV)/.dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

bench: $(VENV)/.dev
	$(BIN)/python -m benchmarks.speed $(ARGS)

$(BIN)/python:
	$(PYTHON) -m venv $(VENV)

$(VENV)/.product: pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install --quiet --editable .
	touch $@

$(VENV)/.dev: pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install --quiet --editable '.[dev]'
	touch $@ $(VENV)/.product
