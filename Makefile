# Each target sets up what it needs in .venv. ARGS goes to pytest: make test ARGS="-k sigmoid".

PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
PIP := $(BIN)/python -m pip --disable-pip-version-check --quiet
PYTEST := $(BIN)/python -m pytest

HEADERS := $(wildcard csrc/*.h)
CORE := $(wildcard csrc/*.c csrc/*/*.c)
SOURCES := $(HEADERS) $(CORE) $(wildcard src/fastlogit/_kernels/*.pyx src/fastlogit/_kernels/*.pxd)
# The arithmetic is that of setup.py.
STRICT := -O2 -ffp-contract=off -fno-math-errno -fno-strict-aliasing -Wall -Wextra -Werror -Wno-psabi

.PHONY: demo test bench lint lint-c sanitize emulate emulate-c emulate-python release-check clean
.DELETE_ON_ERROR:

demo: $(VENV)/built
	$(BIN)/python examples/demo.py

test: $(VENV)/built $(VENV)/group-test
	$(PYTEST) $(ARGS)

# The peers are large and optional: make bench PEERS=1 installs them.
bench: $(VENV)/built $(VENV)/group-bench $(if $(PEERS),$(VENV)/group-peers)
	env -u OPENBLAS_CORETYPE -u OPENBLAS_L2_SIZE $(PYTEST) benchmarks $(ARGS)

# mypy reads the types of the optional dependencies too.
lint: $(VENV)/group-lint $(VENV)/group-test lint-c
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	PATH="$(BIN):$$PATH" cython-lint src
	$(BIN)/mypy

lint-c: $(CORE:%.c=build/lint/$(notdir $(CC))/%.o)

build/lint/$(notdir $(CC))/%.o: %.c $(HEADERS)
	@mkdir -p $(@D)
	$(CC) $(STRICT) -c $< -o $@

release-check:
	tools/check_release.sh $(PYTHONS)

clean:
	rm -rf build dist wheelhouse src/*.egg-info src/fastlogit/_kernels/*.so $(VENV)/built

# ---- Set-up ----

$(VENV)/created:
	$(PYTHON) -m venv $(VENV)
	$(PIP) install "pip>=25.1"
	@touch $@

$(VENV)/group-%: pyproject.toml $(VENV)/created
	$(PIP) install --group $*
	@touch $@

# pip installs the dependencies and builds everything. After an edit, only what changed is built.
$(VENV)/built: $(VENV)/group-build setup.py $(SOURCES)
	@echo "Compiling fastlogit, which can take a minute or two."
	$(if $(filter-out $(SOURCES),$?),$(PIP) install --no-build-isolation --editable .,\
	    $(BIN)/python setup.py --quiet build_ext --inplace)
	@touch $@

# ---- AddressSanitizer and UBSan, with GCC on Linux ----

SANITIZE := -fsanitize=address,undefined -fno-sanitize-recover=all
# Python is not instrumented, so the runtime is preloaded; libstdc++ lets it see C++ exceptions.
# Python does not free everything at exit, so leaks are not reported.
SANITIZED := PYTHONPATH=$(CURDIR)/build/sanitize/lib PYTHONMALLOC=malloc \
    LD_PRELOAD="$$($(CC) -print-file-name=libasan.so) libstdc++.so.6" \
    ASAN_OPTIONS=detect_leaks=0:allocator_may_return_null=1 UBSAN_OPTIONS=print_stacktrace=1

# --capture=sys lets a report through when it ends the process.
sanitize: build/sanitize/built $(VENV)/group-test
	rm -rf build/sanitize/lib
	$(BIN)/python setup.py --quiet build_py --build-lib build/sanitize/lib
	cp -R build/sanitize/modules/. build/sanitize/lib
	$(SANITIZED) $(BIN)/python -c "import fastlogit; assert 'sanitize' in fastlogit.__file__"
	$(SANITIZED) $(PYTEST) tests --capture=sys -m "not resources" \
	    --ignore tests/test_examples.py $(ARGS)

build/sanitize/built: setup.py $(SOURCES) | $(VENV)/group-build
	FASTLOGIT_CFLAGS="-O1 -g1 -fno-wrapv -fno-omit-frame-pointer $(SANITIZE)" LDFLAGS="$(SANITIZE)" \
	    $(BIN)/python setup.py --quiet build_ext \
	    --build-lib build/sanitize/modules --build-temp build/sanitize/objects
	@touch $@

# ---- Other CPUs, from x86-64 Linux. Needs qemu-user, gcc-aarch64-linux-gnu and SIMDe. ----

# tests/c/check.c is built once for each file in csrc/levels.
programs = $(patsubst csrc/levels/%.c,build/check/$1/%,$(wildcard $(2:%=csrc/levels/%_*.c)))
NATIVE := $(call programs,native,baseline avx2)
SIMDE := $(call programs,simde,avx512 vpopcnt)
AARCH64 := $(call programs,aarch64,baseline)
CHECKS := $(HEADERS) $(wildcard tests/c/*.[ch] tests/c/*/*.h)
BUILD_CHECK = $(STRICT) -I. -DLEVEL='"$<"' $(if $(findstring counts,$*),-DCOUNTS) \
    $(if $(findstring avx2,$*),-DNEEDS_AVX2) tests/c/check.c -o $@ -lm

ifeq ($(shell uname -m),x86_64)
emulate: emulate-c emulate-python
else
emulate: $(call programs,native,baseline)
	@echo "Other CPUs are emulated from x86-64 only. Checking this one."
	set -e; for program in $^; do $$program; done
endif

emulate-c: $(NATIVE) $(SIMDE) $(AARCH64)
	set -e; for program in $(NATIVE) $(SIMDE); do $$program; done
	set -e; for program in $(AARCH64); do qemu-aarch64 $$program; done

build/check/native/%: csrc/levels/%.c $(CHECKS)
	@mkdir -p $(@D)
	$(CC) $(BUILD_CHECK)

# GCC is slow to optimise vectors that are wider than its registers.
build/check/simde/%: csrc/levels/%.c $(CHECKS)
	@mkdir -p $(@D)
	$(CC) -isystem tests/c/simde $(BUILD_CHECK) -O0

build/check/aarch64/%: csrc/levels/%.c $(CHECKS)
	@mkdir -p $(@D)
	aarch64-linux-gnu-gcc -static $(BUILD_CHECK)

# Nehalem, with SSE4.2 and no AVX, is the oldest CPU that NumPy's wheels run on. Child processes
# leave the emulator, so the tests that only start one are left out, as are the huge ones.
emulate-python: $(VENV)/built $(VENV)/group-test
	$(call emulated,Nehalem,baseline)
	$(call emulated,$(HASWELL),avx2)

HASWELL := Haswell-noTSX,-pcid,-x2apic,-tsc-deadline,-invpcid
emulated = unset FASTLOGIT_ISA OPENBLAS_CORETYPE; export QEMU_CPU=$1; \
    qemu-x86_64 $(BIN)/python -c "import fastlogit; assert fastlogit.show_config()['isa'] == '$2'" && \
    qemu-x86_64 $(PYTEST) -q tests/kernels/test_ufuncs.py tests/functions/test_hamming.py \
    tests/functions/test_losses.py tests/functions/test_loss_and_grad.py -m "not resources" $(ARGS)
