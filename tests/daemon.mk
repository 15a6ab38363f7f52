# The long forms of the daemon's robustness tests. `make test` runs a sample of the first two.
KILLS ?= 200
SEED ?= 1
SOAK_SECONDS ?= 600
FAIL_IO := $(BUILD)/tests/shims/fail_io.so
NO_LANDLOCK := $(BUILD)/tests/shims/no_landlock.so
PYTEST_LONG = CALIBD_BINARY=$(abspath $(BUILD)/calibd) $(PYTHON) -m pytest -q -s

.PHONY: test-kills test-faults test-soak bench-year
run-tests test-e2e: $(FAIL_IO) $(NO_LANDLOCK) $(BUILD)/tests/shims/custom_operators.so

$(BUILD)/tests/shims/%.so: tests/shims/%.c
	@mkdir -p $(@D)
	@$(CC) -D_GNU_SOURCE $(ORT_CPPFLAGS) -std=gnu11 -Wall -Wextra -Werror -O2 -shared -fPIC -o $@ $< \
		-ldl -Wl,--as-needed -lseccomp -lm

test-kills: all $(VENV_READY)
	KILLS=$(KILLS) SEED=$(SEED) $(PYTEST_LONG) tests/e2e/test_kills.py

test-faults: all $(FAIL_IO) $(VENV_READY)
	FAULTS=all $(PYTEST_LONG) tests/e2e/test_faults.py

test-soak: all $(VENV_READY)
	SOAK_SECONDS=$(SOAK_SECONDS) $(PYTEST_LONG) tests/slow/test_soak.py

bench-year: all $(VENV_READY)
	CALIBD_BINARY=$(abspath $(BUILD)/calibd) $(PYTHON) tests/bench/year.py $(BENCH_ARGS)
