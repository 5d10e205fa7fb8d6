# Each target sets up what it needs in .venv. PYTHON must be 3.11 or newer.
PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
INSTALL := $(BIN)/python -m pip install --quiet --disable-pip-version-check -c constraints.txt

.PHONY: demo test docs lint

demo: $(VENV)/.product
	$(BIN)/fedgrove demo

test: $(VENV)/.tools $(VENV)/node_modules/axe-core
	PATH="$(abspath $(BIN)):$$PATH" OMP_NUM_THREADS=1 $(BIN)/pytest -n auto --maxprocesses 4 --dist loadfile -q

docs: $(VENV)/.tools
	$(BIN)/python docs/reference/generate.py
	$(BIN)/sphinx-build --fail-on-warning --fresh-env --quiet --conf-dir docs . build/manual

lint: $(VENV)/.tools
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports
	$(BIN)/deptry .

$(VENV)/.product: pyproject.toml constraints.txt
	$(PYTHON) -m venv $(VENV)
	$(INSTALL) -e .
	touch $@

$(VENV)/.tools: $(VENV)/.product
	$(INSTALL) torch
	$(INSTALL) -e '.[dev,transformer,xgboost]'
	touch $@

# The reports' test of accessibility skips without it.
$(VENV)/node_modules/axe-core: | $(VENV)/.product
	-npm install --silent --no-save --no-package-lock --ignore-scripts --prefix $(VENV) axe-core@4
