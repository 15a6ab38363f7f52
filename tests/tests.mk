# Each tests/unit/test_*.c is a cmocka program; the other C files there are shared helpers.
UNIT_TESTS := $(patsubst %.c,$(BUILD)/%,$(wildcard tests/unit/test_*.c))
UNIT_HELPERS := $(filter-out tests/unit/test_%,$(wildcard tests/unit/*.c))

$(UNIT_TESTS): %: %.o $(UNIT_HELPERS:%.c=$(BUILD)/%.o) $(LIBRARY)
	@$(CC) $(ALL_CFLAGS) -o $@ $^ -lcmocka $(LIBS)

SANITIZE := -O1 -g -fsanitize=address,undefined -fno-sanitize-recover=all -fno-omit-frame-pointer
PYTEST_ARGS ?= -n 2 tests/e2e
RUN_TESTS = CALIBD_BINARY=$(abspath $(BUILD)/calibd) $(PYTHON) tests/run.py

.PHONY: test test-unit test-e2e test-oldest test-sanitize run-tests oracles
test:
	@deploy/deps.sh test
	@$(MAKE) $(SUBMAKE_FLAGS) run-tests

run-tests: all $(UNIT_TESTS) $(VENV_READY)
	@$(RUN_TESTS) $(UNIT_TESTS) --pytest $(PYTEST_ARGS)

test-unit: $(UNIT_TESTS) $(VENV_READY)
	@$(RUN_TESTS) $(UNIT_TESTS)

test-e2e: all $(VENV_READY)
	@$(RUN_TESTS) --pytest $(PYTEST_ARGS)

# The runtime that calibd is built with is the oldest that it supports. The tests that are left out
# are about the store, HTTP and file formats, where the runtime's version plays no part.
NOT_ABOUT_THE_RUNTIME := access connections damage data_* faults full_disk growth hub kills recovery \
	scheduling sharing
OLDEST_RUNTIME := $(ORT_LIBDIR)/libonnxruntime.so
test-oldest:
	@CALIBD_RUNTIME=$(OLDEST_RUNTIME) $(MAKE) $(SUBMAKE_FLAGS) test \
		PYTEST_ARGS="$(PYTEST_ARGS) $(NOT_ABOUT_THE_RUNTIME:%='--ignore-glob=*/test_%.py')"

# The end-to-end tests of plan, search, refine, rewrite and the judge. A sanitizer's own memory
# would not fit a small worker.
SANITIZED_TESTS := placement types target_rules forms search budgets refinements awkward results \
	language judge evaluations task_metrics examples decoder_passes encoder_passes general_passes float16
test-sanitize:
	@$(MAKE) $(SUBMAKE_FLAGS) BUILD=$(BUILD)-sanitize CFLAGS='$(SANITIZE)' run-tests \
		PYTEST_ARGS="-n 2 $(SANITIZED_TESTS:%=tests/e2e/test_%.py) -k 'not small_worker'"

oracles: $(ORACLES_READY)

# The first python3 on PATH may live in one user's home, where no other user could run it.
BASE_PYTHON ?= $(or $(shell command -v /usr/bin/python3),python3)
$(VENV_READY): REQUIREMENTS := tests/requirements.txt
$(ORACLES_READY): REQUIREMENTS := tests/requirements-oracles.txt
$(WHEEL_READY): REQUIREMENTS := deploy/requirements-wheel.txt
$(RUNTIMES_READY): REQUIREMENTS := tests/requirements-runtimes.txt
$(VENV_READY) $(ORACLES_READY) $(WHEEL_READY) $(RUNTIMES_READY):
	@deploy/deps.sh python
	test -x $(@D)/bin/pip || $(BASE_PYTHON) -m venv $(@D)
	$(@D)/bin/python -m pip install -q -r $(REQUIREMENTS)
	@touch $@

include tests/fuzz/fuzz.mk
