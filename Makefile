# Each target sets up what it needs in .venv, made with $(PYTHON).
PYTHON ?= python3
VENV ?= .venv

BIN := $(VENV)/bin
PIP := $(BIN)/python -m pip --quiet --disable-pip-version-check
PYTEST := $(BIN)/python -m pytest --numprocesses=auto --maxprocesses=8 --timeout=900
LAUNCHER_SOURCES := $(wildcard cudrv/launch/native/*.[ch])

.PHONY: demo test test-gpu test-vendor test-installs lint launcher clean

# Needs no compiler, toolkit or GPU.
demo: $(VENV)/.package
	@$(BIN)/python examples/demo.py

# Needs a C and a C++ compiler. A process has one driver, so the GPU tests get a run of their own.
# They skip where there is no GPU.
test: launcher
	$(PYTEST) -m "not vendor and not install" tests/gpu
	$(PYTEST) -m "not vendor and not install" --driver=recording --ignore=tests/gpu

# The GPU tests alone. A skip is a failure.
test-gpu: launcher
	$(PYTEST) --require-gpu tests/gpu

# Reads NVIDIA's own libraries, which it downloads once.
test-vendor: launcher
	$(PYTEST) -m vendor --driver=recording

# Every kind of install, into fresh environments: make test-installs PYTHON=python3.13
# ONLY picks among them, as pytest's -k does.
test-installs: $(VENV)/.tools
	CUDRV_TEST_PYTHON="$(PYTHON)" $(BIN)/python -m pytest tests/test_installs.py -k "$(ONLY)"

lint: $(VENV)/.tools
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy

# Builds the C launcher in place, and fails if it does not build.
launcher: $(VENV)/.tools
	CUDRV_REQUIRE_EXTENSION=1 $(BIN)/python setup.py --quiet build_ext --inplace

clean:
	rm -rf $(VENV) .cache build dist *.egg-info cudrv/*.so cudrv/_declarations.py

$(VENV)/.created:
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11) and "cudrv needs Python 3.11 or newer. Name one: make PYTHON=python3.12")'
	$(PYTHON) -m venv $(VENV)
	@touch $@

$(VENV)/.package: $(VENV)/.created pyproject.toml setup.py $(LAUNCHER_SOURCES)
	$(PIP) install --editable .
	@touch $@

$(VENV)/.tools: pyproject.toml | $(VENV)/.package
	$(PIP) install "pip>=25.1"
	$(PIP) install --group test --group lint
	@touch $@
