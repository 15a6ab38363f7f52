# Each tests/fuzz/fuzz_NAME.c is a libFuzzer target, and seeds_NAME.py makes its first inputs.
#   make fuzz [FUZZ=NAME] [FUZZ_SECONDS=600]
# An input that breaks a target lands in tests/fuzz/findings/NAME. Commit it with the fix:
# `make test` replays findings and seeds, and needs no clang.
FUZZ_NAMES := $(patsubst tests/fuzz/fuzz_%.c,%,$(wildcard tests/fuzz/fuzz_*.c))
FUZZ ?= $(FUZZ_NAMES)
FUZZ_SECONDS ?= 600
FUZZ_FOLDER := $(BUILD)/tests/fuzz
FUZZ_REPLAYS := $(FUZZ_NAMES:%=$(FUZZ_FOLDER)/replay_%)
# Allocations that an input may ask for fail softly, as they would under a worker's memory limit.
FUZZ_ASAN := allocator_may_return_null=1:max_allocation_size_mb=256:quarantine_size_mb=32

UNIT_TESTS += $(FUZZ_REPLAYS)
run-tests test-unit: $(FUZZ_REPLAYS)

.PHONY: fuzz run-fuzzers
fuzz:
	@deploy/deps.sh fuzz
	@$(MAKE) $(SUBMAKE_FLAGS) BUILD=$(BUILD)-fuzz CC=clang WERROR= \
		CFLAGS='$(SANITIZE) -fsanitize=fuzzer-no-link' run-fuzzers

run-fuzzers: $(FUZZ:%=$(FUZZ_FOLDER)/fuzz_%) $(FUZZ:%=$(FUZZ_FOLDER)/seeds_%)
	@set -e; for name in $(FUZZ); do \
		mkdir -p $(FUZZ_FOLDER)/corpus_$$name tests/fuzz/findings/$$name; \
		ASAN_OPTIONS=$(FUZZ_ASAN) $(FUZZ_FOLDER)/fuzz_$$name -max_total_time=$(FUZZ_SECONDS) \
			-timeout=60 -print_final_stats=1 -artifact_prefix=tests/fuzz/findings/$$name/ \
			-report_slow_units=60 $(FUZZ_FOLDER)/corpus_$$name $(FUZZ_FOLDER)/seeds_$$name; \
	done

# clang links libstdc++ first, and it has to find the one that the runtime needs.
$(FUZZ_NAMES:%=$(FUZZ_FOLDER)/fuzz_%): %: %.o $(FUZZ_FOLDER)/support.o $(LIBRARY)
	@$(CC) $(ALL_CFLAGS) -fsanitize=fuzzer $(ORT_PRIVATE:%=-L%) -o $@ $^ $(LIBS)

$(FUZZ_REPLAYS): $(FUZZ_FOLDER)/replay_%: $(FUZZ_FOLDER)/fuzz_%.o $(FUZZ_FOLDER)/replay.o \
		$(FUZZ_FOLDER)/support.o $(LIBRARY) | $(FUZZ_FOLDER)/seeds_%
	@$(CC) $(ALL_CFLAGS) -o $@ $^ -lcmocka $(LIBS)

$(FUZZ_FOLDER)/seeds_%: tests/fuzz/seeds_%.py tests/fuzz/write_seeds.py | $(VENV_READY)
	@rm -rf $@
	@$(PYTHON) tests/fuzz/write_seeds.py $* $@
