# Each tests/unit/test_*.c is a cmocka program; the other C files there are shared helpers.
UNIT_TESTS := $(patsubst %.c,$(BUILD)/%,$(wildcard tests/unit/test_*.c))
UNIT_HELPERS := $(filter-out tests/unit/test_%,$(wildcard tests/unit/*.c))

$(UNIT_TESTS): %: %.o $(UNIT_HELPERS:%.c=$(BUILD)/%.o) $(LIBRARY)
	@$(CC) $(ALL_CFLAGS) -o $@ $^ -lcmocka $(LIBS)
