# Each target sets up what it needs in .venv. PYTHON must be 3.11 or newer.
PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
INSTALL := $(BIN)/python -m pip install --quiet --disable-pip-version-check -c constraints.txt

# The mathematics, the privacy mechanism and the readers, with no whole run of a large study.
QUICK := $(addprefix tests/shared/, estimation features files metrics/test_rows_and_sums.py model \
	privacy/test_contribution.py privacy/test_secure_aggregation.py protocol reporting study \
	methods/test_joint_maths.py methods/test_low_rank_maths.py methods/regression/test_exact.py \
	methods/regression/test_poisson.py outcomes/test_number.py outcomes/test_ordinal.py \
	outcomes/test_survival.py stages/test_calibrate.py disclosure/test_suppression.py \
	test_workflows.py) \
	$(addprefix tests/client/, guard/test_ledger.py guard/test_noise.py guard/test_rehearsal.py \
	report/test_accuracy.py report/test_benefit.py tables/test_conventions.py tables/test_derived.py \
	tables/test_formats.py tables/test_keys.py tables/test_redcap.py tables/test_units.py)

.PHONY: demo quick test docs lint

demo: $(VENV)/.product
	$(BIN)/fedgrove demo

quick: $(VENV)/.tools
	PATH="$(abspath $(BIN)):$$PATH" OMP_NUM_THREADS=1 $(BIN)/pytest -q $(QUICK)

# Tests start hundreds of processes. Where Python writes no bytecode, each would compile the source.
test: $(VENV)/.tools $(VENV)/node_modules/axe-core
	$(BIN)/python -m compileall -q fedgrove client server shared simulation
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
