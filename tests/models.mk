AWKWARD_MODELS ?= ../shared/awkward-models

$(BUILD)/tests/tools/prepare: %: %.o $(LIBRARY)
	@$(CC) $(ALL_CFLAGS) -o $@ $^ $(LIBS)

test-e2e run-tests: $(BUILD)/tests/tools/prepare
