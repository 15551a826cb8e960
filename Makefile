# A version or an interpreter's path. uv finds the version, or downloads it.
PYTHON ?= $(shell cat .python-version)
VENV ?= .venv
# The extras that `make test` installs.
EXTRAS ?= dev

BIN := $(VENV)/bin
UV := $(or $(shell command -v uv),.uv/bin/uv)
INSTALL := $(UV) pip install --quiet --python $(BIN)/python --editable

.PHONY: run test lint scoreboard

run: $(VENV)/installed
	$(BIN)/python -m tcbench --filter HGEMM

test: $(VENV)/installed-$(EXTRAS)
	$(BIN)/python -m pytest $(PYTEST_FLAGS)

lint: $(VENV)/installed-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports --no-cache

scoreboard: $(VENV)/installed
	$(BIN)/python bench/scoreboard.py results/h100

# Runs outside the checkout, where pyenv's python3 would fail if it lacked the version in .python-version.
.uv/bin/uv:
	cd / && python3 -m venv "$(CURDIR)/.uv"
	.uv/bin/python -m pip install --quiet uv

# --seed adds pip, which the hints in error messages use.
$(VENV)/pyvenv.cfg: | $(UV)
	$(UV) venv --quiet --seed --python $(PYTHON) $(VENV)

$(VENV)/installed: pyproject.toml | $(VENV)/pyvenv.cfg $(UV)
	$(INSTALL) .
	touch $@

$(VENV)/installed-%: pyproject.toml | $(VENV)/pyvenv.cfg $(UV)
	$(INSTALL) '.[$*]'
	touch $(VENV)/installed $@
