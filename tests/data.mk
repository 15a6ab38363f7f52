$(BUILD)/tests/tools/read_batches: %: %.o $(LIBRARY)
	@$(CC) $(ALL_CFLAGS) -o $@ $^ $(LIBS)

test-e2e run-tests: $(BUILD)/tests/tools/read_batches
