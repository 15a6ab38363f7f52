# `make tidy FILES='a.c b.c'` checks only those. A file that passed is checked again only when it,
# a header or the configuration changes.
LINTED = $(sort $(shell find api deploy engine server storage tests -name $(1) \
	-not -path '*/build/*' 2>/dev/null))
HEADERS := $(call LINTED,'*.h')
FILES ?= $(filter-out $(FOREIGN_SOURCES),$(call LINTED,'*.c'))
TYPED_PYTHON = $(filter-out tests/%,$(call LINTED,'*.py'))
# The analyser's default budget per function is five times this, and so is its running time.
TIDY_FLAGS := -std=gnu11 -Xclang -analyzer-config -Xclang max-nodes=45000

.PHONY: lint lint-format lint-python lint-shell tidy format
lint:
	@deploy/deps.sh lint
	@$(MAKE) $(SUBMAKE_FLAGS) -k -O lint-format lint-python lint-shell tidy

lint-format:
	@clang-format --dry-run -Werror $(call LINTED,'*.[ch]')

lint-python: $(VENV_READY)
	$(PYTHON) -m ruff check -q .
	$(PYTHON) -m ruff format -q --check .
	$(if $(TYPED_PYTHON),$(PYTHON) -m mypy $(TYPED_PYTHON))

lint-shell:
	shellcheck -x .ci/run $(call LINTED,'*.sh')

tidy: $(patsubst %.c,$(BUILD)/%.tidy,$(filter %.c,$(FILES)))

$(BUILD)/%.tidy: %.c $(HEADERS) .clang-tidy | $(BUILD)/generated/onnx.pb-c.c
	@mkdir -p $(@D)
	@clang-tidy --quiet $< -- $(ALL_CPPFLAGS) $(TIDY_FLAGS) $(ISA_FLAGS) 2>$@.log || \
		{ cat $@.log >&2; exit 1; }
	@mv $@.log $@

format: $(VENV_READY)
	@clang-format -i $(call LINTED,'*.[ch]')
	$(PYTHON) -m ruff format -q .
