PYTHON ?= python3
BIN := .venv/bin
INSTALLED := .venv/.installed
# With bytecode on disk, each command that a test starts is spared compiling the package.
PYTEST := PYTHONDONTWRITEBYTECODE= OMP_NUM_THREADS=1 $(BIN)/python -m pytest -n 2 --dist worksteal

.PHONY: demo test test-slow lint install

demo: $(INSTALLED)
	$(BIN)/python -m runner model=bert algorithm=movement_sparsity

test: $(INSTALLED)
	$(PYTEST)

# Real models run on all cores, as they do for a user, since the thread count changes what they learn.
test-slow: $(INSTALLED)
	$(PYTEST) -m slow --ignore tests/test_real_models.py
	$(BIN)/python -m pytest -m slow tests/test_real_models.py

lint: $(INSTALLED)
	$(BIN)/ruff check --no-cache .
	$(BIN)/ruff format --no-cache --check .
	$(BIN)/lint-imports --no-cache
	$(BIN)/mypy

install: $(INSTALLED)

$(INSTALLED): pyproject.toml constraints.txt
	@$(PYTHON) -c 'import sys; sys.exit(0 if (3, 11) <= sys.version_info < (3, 14) else "Python 3.11 to 3.13 is needed: make PYTHON=python3.11")'
	$(PYTHON) -m venv .venv
	$(BIN)/python -m pip install --constraint constraints.txt --editable '.[dev]'
	touch $@
