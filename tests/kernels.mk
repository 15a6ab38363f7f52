# The NEON kernels against the scalar ones, cross-compiled and run under qemu-user.
NEON_CC ?= aarch64-linux-gnu-gcc
NEON_RUN ?= qemu-aarch64
NEON_SOURCES := $(wildcard engine/kernels/*.c) tests/unit/kernel_sweep.c tests/cross/neon.c

.PHONY: test-neon
test-neon: $(BUILD)/tests/cross/neon
	$(NEON_RUN) $<

$(BUILD)/tests/cross/neon: $(NEON_SOURCES) $(wildcard engine/kernels/*.h)
	@mkdir -p $(@D)
	@$(NEON_CC) -I. -D_GNU_SOURCE $(filter-out $(CFLAGS),$(ALL_CFLAGS)) -O2 -static -o $@ $(NEON_SOURCES) -lm
