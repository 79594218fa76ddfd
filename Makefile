# Each target sets up what it needs in .venv, made with $(PYTHON).
PYTHON ?= python3
VENV ?= .venv

# pip compiles nothing, and Python keeps the bytecode of the few modules that are imported.
unexport PYTHONDONTWRITEBYTECODE

BIN := $(VENV)/bin
PIP := $(BIN)/python -m pip --quiet --disable-pip-version-check
INSTALL := $(PIP) install --no-compile
PARALLEL := --numprocesses=auto --maxprocesses=8 --dist=worksteal
SERIAL_PYTEST := $(BIN)/python -m pytest --timeout=900
PYTEST := $(SERIAL_PYTEST) $(PARALLEL)
GPU_TESTS := $(wildcard tests/*/*_on_gpu.py)
# The folders whose tests depend on the core.
NO_CORE := api arch binary cli cxx driver harness support toolchain verdict
RUNTIME_TESTS := $(filter-out $(NO_CORE:%=tests/%),$(patsubst %/__init__.py,%,$(wildcard tests/*/__init__.py)))
RUNTIME_GPU_TESTS := $(filter $(RUNTIME_TESTS:%=%/%),$(GPU_TESTS))
CORE := cudrv/_gpu/core/_core.abi3.so
CORE_SOURCES := $(wildcard cudrv/_gpu/core/*.[ch])

.PHONY: demo test test-gpu test-vendor test-newest test-installs install-tools lint launcher bytecode clean
.PHONY: soak test-sanitized test-gpu-sanitized test-gpu-checked test-free-threaded
.PHONY: wheels wheel-aarch64 test-aarch64 test-windows

# Needs no compiler, toolkit or GPU.
demo: $(VENV)/.package
	@$(BIN)/python examples/demo.py

# Needs a C and a C++ compiler. A process has one driver and one core, so each pair gets a run of
# its own.
test: launcher
	$(PYTEST) -m "not gpu and not vendor and not install" --driver=recording
	CUDRV_LAUNCHER=python $(PYTEST) -m "each_core and not gpu" --driver=recording $(RUNTIME_TESTS)
	@if $(BIN)/python tests/support/gpu_probe.py; then $(MAKE) test-gpu GPU_FLAGS= GPU_MARKS="not soak and not vendor"; \
		else echo "There is no GPU, so the tests that need one were skipped."; fi

# The GPU tests alone. A skip is a failure.
GPU_FLAGS := --require-gpu
GPU_MARKS := not soak
test-gpu: launcher
	$(call gpu_tests,c,$(GPU_TESTS))
	$(call gpu_tests,python,$(RUNTIME_GPU_TESTS))

# Takes a core and its files.
define gpu_tests
CUDRV_LAUNCHER=$(1) $(PYTEST) $(GPU_FLAGS) -m "$(GPU_MARKS) and not exclusive" $(2)
CUDRV_LAUNCHER=$(1) $(SERIAL_PYTEST) $(GPU_FLAGS) -m "$(GPU_MARKS) and exclusive" $(2)
endef

# Minutes on a GPU, with each kind in its own process. CUDRV_SOAK_SCALE=0.01 makes a short trial.
soak: launcher
	$(BIN)/python -m pytest --require-gpu -m soak --numprocesses=14 -rP tests/stress/test_soak_on_gpu.py

# The GPU tests under compute-sanitizer's memory checker, which comes with the CUDA toolkit.
# They run serially: the sanitizer takes seconds to attach to each process, one after another. For
# that reason the stress tests come first, or theirs would wait behind every run of a compiler.
# Its host backtraces would keep the Python frames of every launch, and their arrays, alive.
test-gpu-sanitized: launcher
	compute-sanitizer --error-exitcode=1 --target-processes=all \
		--show-backtrace=device $(SERIAL_PYTEST) --require-gpu --compute-sanitizer \
		$(filter tests/stress/%,$(GPU_TESTS)) $(filter-out tests/stress/%,$(GPU_TESTS))

# The GPU tests, the manual and the examples under bounds checking, which must raise no false alarm.
# tests/support/bounds_checking.py says which tests cannot apply, and why.
test-gpu-checked: export CUDRV_CHECK_BOUNDS = 1
test-gpu-checked: launcher
	$(call gpu_tests,c,$(GPU_TESTS))

# The C core under the address and undefined-behaviour sanitizers. It needs GCC, and builds in
# a copy of the checkout, since such a library loads only with the sanitizer's own. For a report to
# show where memory was allocated and freed, which is slow, set ASAN_OPTIONS=malloc_context_size=30.
SANITIZED := .cache/sanitized
SANITIZE := -fsanitize=address,undefined -fno-sanitize-recover=all
test-sanitized: $(VENV)/.tools
	rm -rf $(SANITIZED) && mkdir -p $(SANITIZED)/.cache .cache/tests
	tar -c --warning=no-file-changed --warning=no-file-removed benchmarks cdefs cudrv examples tests \
		README.md pyproject.toml setup.py | tar -x -C $(SANITIZED)
	ln -s $(CURDIR)/.cache/tests $(SANITIZED)/.cache/tests
	cd $(SANITIZED) && CC=gcc CFLAGS="$(SANITIZE) -O1 -g -Wall -Wextra -Werror" LDFLAGS="$(SANITIZE)" \
		CUDRV_REQUIRE_EXTENSION=1 $(abspath $(BIN))/python setup.py --quiet build_ext --inplace
	cd $(SANITIZED) && PYTHONMALLOC=malloc ASAN_OPTIONS="detect_leaks=0:malloc_context_size=0:$$ASAN_OPTIONS" \
		LD_PRELOAD="$$(gcc -print-file-name=libasan.so) $$(gcc -print-file-name=libstdc++.so)" \
		$(abspath $(BIN))/python -m pytest --timeout=900 $(PARALLEL) \
		--driver=recording -m "not gpu" $(filter-out tests/ptx,$(RUNTIME_TESTS))

# The stress tests with the GIL off, less the slow ones with no threads:
# make test-free-threaded PYTHON=python3.14t
FREE_THREADED := .cache/free-threaded
test-free-threaded:
	@$(PYTHON) -c 'import sys; sys.exit("t" not in sys.abiflags and "Name a free-threaded Python: make $@ PYTHON=python3.14t")'
	$(PYTHON) -m venv $(FREE_THREADED)
	$(FREE_THREADED)/bin/python -m pip --quiet install "pip>=25.1"
	CUDRV_REQUIRE_EXTENSION=1 $(FREE_THREADED)/bin/python -m pip --quiet install --editable . --group test
	$(FREE_THREADED)/bin/python -m pytest --timeout=900 --driver=recording \
		-m "not gpu" -k "not every_step" tests/stress

# Reads NVIDIA's own libraries, which it downloads once.
test-vendor: launcher
	$(PYTEST) -m "vendor and not gpu" --driver=recording $$(grep -l mark.vendor tests/*/test_*.py)

# The toolchain's tests again, on the newest of NVIDIA's wheels that the cu13 extra allows.
NEWEST_TOOLS := .cache/newest-tools
test-newest: launcher
	$(BIN)/python -m tests.support.newest $(NEWEST_TOOLS)
	$(NEWEST_TOOLS)/bin/python -m pytest --timeout=900 $(PARALLEL) --driver=recording \
		-m "not gpu and not vendor" tests/toolchain

# The sdist, a manylinux wheel and a pure-Python wheel, in dist/. The wheels are built from the
# sdist, so that no file of an earlier build gets into them.
BUILD_WHEEL := $(PIP) wheel --no-deps --no-cache-dir dist/*.tar.gz --wheel-dir
wheels: $(VENV)/.wheel-tools
	rm -rf dist
	$(BIN)/python -m build --quiet --sdist
	CUDRV_NO_EXTENSION=1 $(BUILD_WHEEL) dist
	$(call manylinux_wheel,$(shell uname -m),$(CC))

# Takes an architecture, its compiler, and more flags. Python's own flags are replaced, because they
# can name this machine's CPU and folders. auditwheel finds the oldest glibc that will do.
define manylinux_wheel
rm -rf build/wheel-$(1)
CUDRV_REQUIRE_EXTENSION=1 CUDRV_NO_EXTENSION=0 \
	CC="$(2)" CFLAGS="-DNDEBUG -fwrapv $(3)" LDSHARED="$(2) -shared -s" \
	$(BUILD_WHEEL) build/wheel-$(1) --config-settings=--build-option=--plat-name=linux_$(1)
$(BIN)/auditwheel repair --patcher none --wheel-dir dist build/wheel-$(1)/*.whl
endef

$(VENV)/.wheel-tools: pyproject.toml | $(VENV)/.tools
	$(INSTALL) --group wheels
	@touch $@

# Installs what `make wheels` built, and the checkout in every other way, into fresh environments
# of PYTHON and NEWEST_PYTHON. ONLY picks among the tests, as pytest's -k does.
CONDA_CREATE := micromamba create --quiet --yes --override-channels --channel conda-forge
NEWEST_PYTHON ?= .cache/python-3.15/bin/python
install-tools: $(filter .cache/%,$(NEWEST_PYTHON)) $(VENV)/.wheel-tools
test-installs: install-tools wheels launcher
	CUDRV_TEST_PYTHON="$(PYTHON)" CUDRV_TEST_NEWEST_PYTHON="$(NEWEST_PYTHON)" \
		$(PYTEST) tests/api/test_installs.py -k "$(ONLY)"

.cache/python-%/bin/python:
	$(CONDA_CREATE) --prefix $(abspath .cache/python-$*) python=$*

# Adds a wheel for 64-bit Arm to dist/. It needs a cross compiler, and micromamba to fetch an Arm
# Python, whose headers it uses.
AARCH64 := $(abspath .cache/aarch64)
AARCH64_CC ?= aarch64-linux-gnu-gcc
AARCH64_SYSROOT ?= /usr/aarch64-linux-gnu
wheel-aarch64: wheels $(AARCH64)/bin/emulated-python
	$(call manylinux_wheel,aarch64,$(AARCH64_CC),-I$(AARCH64)/include/python3.11)

# Runs the argument tests on that wheel under qemu-user, in a folder that has no cudrv/ to hide it.
# nvcc and cuda.h come from $(VENV).
ARGUMENT_TESTS := $(addprefix tests/launch/,test_arguments.py test_argument_kinds.py test_structs.py)
test-aarch64: wheel-aarch64 $(VENV)/.tools
	$(AARCH64)/bin/emulated-python -m pip --quiet install --no-compile --force-reinstall \
		dist/*_aarch64.whl hypothesis ml_dtypes "nvidia-cuda-nvrtc==13.0.*" pytest pytest-timeout
	rm -rf $(AARCH64)/work && mkdir $(AARCH64)/work
	cp -R cdefs examples tests pyproject.toml $(AARCH64)/work
	cd $(AARCH64)/work && CC="$(AARCH64_CC)" CUDA_HOME="$$(echo $(abspath $(VENV))/lib/*/site-packages/nvidia/cu13)" \
		../bin/emulated-python -m pytest --timeout=900 --driver=recording $(ARGUMENT_TESTS)

# With -0, this script becomes sys.executable, so the processes that a test starts are emulated too.
$(AARCH64)/bin/emulated-python:
	$(CONDA_CREATE) --prefix $(AARCH64) --platform linux-aarch64 python=3.11 pip libstdcxx
	printf '#!/bin/sh\nexec qemu-aarch64 -L "%s" -0 "$$0" "%s" "$$@"\n' \
		$(AARCH64_SYSROOT) $(AARCH64)/bin/python3.11 > $@
	chmod +x $@

# The tests that need no GPU, on Python for Windows under Wine. See docs/design.md.
# Status 5 means that ONLY picked no test of the Python core.
WINE_PYTEST := tests/run_under_wine.sh $(BIN)/python --numprocesses=auto --maxprocesses=8
test-windows: $(VENV)/.tools
	$(WINE_PYTEST) -m "not gpu and not vendor and not install" -k "$(ONLY)"
	CUDRV_LAUNCHER=python $(WINE_PYTEST) -m "each_core and not gpu" -k "$(ONLY)" $(RUNTIME_TESTS) || [ $$? = 5 ]

lint: $(VENV)/.tools
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy

# Builds the C core in place if it is out of date, and fails if it does not build.
launcher: $(CORE)
$(CORE): $(CORE_SOURCES) setup.py $(wildcard cdefs/*.h cdefs/*.py) | $(VENV)/.tools
	CUDRV_REQUIRE_EXTENSION=1 $(BIN)/python setup.py --quiet build_ext --inplace

# Has Python and pytest write their bytecode once, so that parallel runs do not each compile it.
bytecode: launcher
	-$(BIN)/python -m pytest --collect-only --driver=recording -qqq >/dev/null

clean:
	rm -rf $(VENV) .cache build dist *.egg-info cudrv/_gpu/core/*.so cudrv/_gpu/core/*.pyd cudrv/_declarations.py

$(VENV)/.created: | $(filter .cache/%,$(PYTHON))
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11) and "cudrv needs Python 3.11 or newer. Name one: make PYTHON=python3.12")'
	$(PYTHON) -m venv $(VENV)
	@touch $@

$(VENV)/.package: $(VENV)/.created pyproject.toml setup.py $(CORE_SOURCES)
	$(INSTALL) --editable .
	@touch $@

$(VENV)/.tools: pyproject.toml | $(VENV)/.package
	$(INSTALL) "pip>=25.1"
	$(INSTALL) --group test --group lint
	@touch $@
