# Benchmarks on real models. MODELS picks some, and BENCH_ARGS passes options to the script.
DATA ?= ../shared/data
ZOO := $(DEPS)/models
RUN_BENCH = CALIBD_BINARY=$(abspath $(BUILD)/calibd) $(ORACLES) tests/bench/$(1).py --folder $(ZOO)
ACCURACY_MODELS = $(or $(MODELS),resnet18 resnet50 vit distilbert minilm mobilenetv3)
REAL_MODELS = $(or $(MODELS),resnet18 minilm distilbert vit detr whisper magika)
exported = $(patsubst %,$(ZOO)/%/about.json,$(1))

.PHONY: bench-zoo bench-accuracy bench-models
bench-zoo: $(call exported,$(ACCURACY_MODELS) $(REAL_MODELS))

bench-accuracy: all $(ORACLES_READY) $(call exported,$(ACCURACY_MODELS))
	@$(call RUN_BENCH,accuracy) $(ACCURACY_MODELS) $(BENCH_ARGS)

bench-models: all $(ORACLES_READY) $(call exported,$(REAL_MODELS))
	@$(call RUN_BENCH,real_models) $(REAL_MODELS) $(BENCH_ARGS)

$(ZOO)/%/about.json: | $(ORACLES_READY)
	@deploy/deps.sh bench
	$(call RUN_BENCH,zoo) --data $(DATA) $*
