# Speed and memory beside bare inference and the peers. MODELS, ROWS and REPEATS narrow it down.
SPEED_MODELS = $(or $(MODELS),resnet18 resnet50 mobilenetv2 minilm)

.PHONY: bench
bench: all $(SPEED_READY) $(call exported,$(SPEED_MODELS))
	@PYTHONPATH=$(DEPS)/speed $(call RUN_BENCH,speed) $(SPEED_MODELS) --data $(DATA_FOLDER) \
		$(if $(ROWS),--rows $(ROWS)) $(if $(REPEATS),--repeats $(REPEATS)) $(BENCH_ARGS)

.PHONY: bench-large-images
bench-large-images: all $(VENV_READY)
	@CALIBD_BINARY=$(abspath $(BUILD)/calibd) $(PYTHON) tests/bench/large_image.py $(BENCH_ARGS)

# The rows of engine/price/tables.c: for this processor, and with its AVX-512 and VNNI hidden.
HIDE_AVX512 := $(BUILD)/tests/shims/hide_avx512.so
.PHONY: bench-prices
bench-prices: $(HIDE_AVX512) $(VENV_READY)
	$(PYTHON) tests/bench/prices.py
	LD_PRELOAD=$(abspath $(HIDE_AVX512)) $(PYTHON) tests/bench/prices.py

.PHONY: bench-interfaces
bench-interfaces: all $(VENV_READY)
	@CALIBD_BINARY=$(abspath $(BUILD)/calibd) $(PYTHON) tests/bench/interfaces.py $(BENCH_ARGS)
