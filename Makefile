# Each target sets up .venv first. Choose another Python with `make PYTHON=python3.13 ...`.
PYTHON ?= python3
BIN := .venv/bin
INSTALL := $(BIN)/python -m pip install --quiet --disable-pip-version-check --constraint constraints.txt --editable

.PHONY: run test lint docs benchmark

run: .venv/.runtime
	$(BIN)/recsys app $(FILE)

# The test workers already use every core, so BLAS threads would only compete with them.
test: .venv/.test
	OPENBLAS_NUM_THREADS=1 $(BIN)/python -m pytest --numprocesses auto --maxprocesses 4 --dist loadfile --no-loadscope-reorder

lint: .venv/.test .venv/.lint
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

docs: .venv/.runtime
	$(BIN)/python docs/generate_api.py

benchmark: .venv/.peers
	$(BIN)/python -m benchmarks $(FILE)

.venv/pyvenv.cfg:
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11) and "r2-recsys needs Python 3.11 or later")'
	$(PYTHON) -m venv .venv

.venv/.runtime: .venv/pyvenv.cfg pyproject.toml constraints.txt
	@echo "Installing into .venv. This takes a minute or two, the first time only."
	$(INSTALL) .
	@touch $@

.venv/.test .venv/.lint .venv/.peers: .venv/.%: .venv/.runtime
	$(INSTALL) ".[$*]"
	@touch $@
