PYTHON ?= python3
BIN := .venv/bin

.PHONY: setup demo test test-newest test-triton test-memory test-all fuzz lint bench gpu

setup: .venv/.dev

$(BIN)/python:
	$(PYTHON) -m venv .venv

# One stamp for each extra, so that a change to pyproject.toml installs it again.
.venv/.dev .venv/.bench: .venv/.%: pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install --quiet --disable-pip-version-check --editable '.[$*]'
	touch $@

demo: setup
	$(BIN)/python examples/demo.py

test: setup
	$(BIN)/pytest -n 2 -m 'not exhaustive' $(ARGS)

# The newest Python comes from conda-forge, unless NEWEST_PYTHON names one. pip brings the newest NumPy.
NEWEST := .venv/newest
$(NEWEST)/bin/python:
ifdef NEWEST_PYTHON
	$(NEWEST_PYTHON) -m venv $(NEWEST)
else
	@command -v micromamba >/dev/null || \
		{ echo "Install micromamba, or name a Python: make test-newest NEWEST_PYTHON=python3.15"; exit 1; }
	micromamba create --quiet --yes --prefix $(CURDIR)/$(NEWEST) --channel conda-forge python pip
endif

$(NEWEST)/.installed: pyproject.toml | $(NEWEST)/bin/python
	$(NEWEST)/bin/python -m pip install --quiet --disable-pip-version-check --root-user-action ignore \
		--editable . pytest pytest-xdist hypothesis scipy
	touch $@

# What depends on NumPy's rules, or on CPython's bytecode and objects. PyTorch and pandas are left out.
NEWEST_TESTS := tests/jit tests/kernel tests/heap tests/codegen/test_promotion.py tests/runtime/test_shortcuts.py \
	--ignore tests/jit/test_pandas.py -k 'not (torch or tensors or ipython or cpp or triton)'
test-newest: $(NEWEST)/.installed
	$(NEWEST)/bin/python -c 'import sys, numpy; print("Python", sys.version.split()[0], "NumPy", numpy.__version__)'
	$(NEWEST)/bin/pytest -n 2 -m 'not exhaustive' $(NEWEST_TESTS) $(ARGS)

# An older Triton goes in a folder of its own, ahead of the newest on the path.
.venv/triton-%: | $(BIN)/python
	$(BIN)/python -m pip install --quiet --no-deps --upgrade --target $@.part 'triton==$*.*'
	mv $@.part $@

TRITON_TESTS := tests/backends/triton tests/from_triton tests/gpu -n 2 -m 'not exhaustive or every_kernel'
# The oldest and the newest get every kernel. Those between, which PyTorch installs, get a sample.
TRITON_SAMPLE := tests/backends/triton tests/from_triton tests/gpu -n 2 -m 'not exhaustive'
test-triton: setup .venv/triton-3.6 .venv/triton-3.7 .venv/triton-3.8
	$(BIN)/pytest $(TRITON_TESTS) $(ARGS)
	PYTHONPATH=$(CURDIR)/.venv/triton-3.6 $(BIN)/pytest $(TRITON_TESTS) $(ARGS)
	PYTHONPATH=$(CURDIR)/.venv/triton-3.7 $(BIN)/pytest $(TRITON_SAMPLE) $(ARGS)
	PYTHONPATH=$(CURDIR)/.venv/triton-3.8 $(BIN)/pytest $(TRITON_SAMPLE) $(ARGS)

test-memory: setup
	$(BIN)/pytest tests/memory -n 2 -m memory $(ARGS)

test-all: setup
	$(BIN)/pytest -n 2 $(ARGS)

MINUTES ?= 10
fuzz: setup
	PYTHONPATH=tests $(BIN)/python -P -m fuzz --minutes $(MINUTES) $(if $(SEED),--seed $(SEED)) $(ARGS)

lint: setup
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/mypy benchmarks examples
	$(BIN)/lint-imports

bench: setup .venv/.bench
	$(BIN)/python -m benchmarks.compare $(ARGS)

# Installs nothing, since a machine with a GPU may have no network.
gpu:
	PYTHONPATH="$(CURDIR)$${PYTHONPATH:+:$$PYTHONPATH}" $(PYTHON) -m benchmarks.gpu $(ARGS)
