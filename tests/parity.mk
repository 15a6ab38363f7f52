# Compares calibd with the packages whose features it offers. MegEngine and furiosa-quantizer have
# no wheels beyond Python 3.10, so they get an environment of their own, made with PYTHON310.
PYTHON310 ?= python3.10
PY310_REQUIREMENTS := tests/parity/py310/requirements.txt
PY310_READY := $(call stamp,oracles-py310,$(PY310_REQUIREMENTS))
RUN_PARITY = CALIBD_BINARY=$(abspath $(BUILD)/calibd) PYTHONPATH=tests/e2e:tests/parity \
	$(1) -m pytest -q -p no:cacheprovider $(PARITY_ARGS)

.PHONY: test-parity test-parity-py310
test-parity: all $(BUILD)/tests/tools/read_batches $(ORACLES_READY)
	@$(call RUN_PARITY,$(ORACLES)) --ignore tests/parity/py310 tests/parity

test-parity-py310: all $(PY310_READY)
	@$(call RUN_PARITY,$(DEPS)/oracles-py310/bin/python) tests/parity/py310

$(PY310_READY):
	test -x $(@D)/bin/pip || $(PYTHON310) -m venv $(@D)
	$(@D)/bin/python -m pip install -q -r $(PY310_REQUIREMENTS)
	@touch $@
