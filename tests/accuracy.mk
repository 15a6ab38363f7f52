# Benchmarks on real models. MODELS picks some, and BENCH_ARGS passes options to the script.
DATA_FOLDER = $(or $(DATA),$(error Set DATA to the folder of imagenet/ and sst2/; see tests/bench/README.md))
ZOO := $(DEPS)/models
RUN_BENCH = CALIBD_BINARY=$(abspath $(BUILD)/calibd) $(ORACLES) tests/bench/$(1).py --folder $(ZOO)
ACCURACY_MODELS = $(or $(MODELS),resnet18 resnet50 vit distilbert minilm mobilenetv3 yolov8n ocr_cls)
REAL_MODELS = $(or $(MODELS),resnet18 minilm distilbert vit detr whisper magika \
	captcha_lstm silero_vad ocr_cls)
HARD_MODELS = $(or $(MODELS),captcha_lstm silero_vad ocr_cls ocr_rec yolov8n piper_vits)
BUDGET_MODELS = $(or $(MODELS),resnet18 mobilenetv3 ocr_rec)
exported = $(patsubst %,$(ZOO)/%/about.json,$(1))

# Packages that clash with the oracles', in folders that go before them on PYTHONPATH.
QUARK_READY := $(call stamp,quark,tests/requirements-quark.txt)
EXPORTER_READY := $(call stamp,exporter,tests/requirements-exporter.txt)
LANGUAGE_READY := $(call stamp,language,tests/requirements-language.txt)
SPEED_READY := $(call stamp,speed,tests/requirements-speed.txt)
$(QUARK_READY) $(EXPORTER_READY) $(LANGUAGE_READY) $(SPEED_READY): | $(ORACLES_READY)
	rm -rf $(@D)
	$(ORACLES) -m pip install -q --no-deps --target $(@D) -r tests/requirements-$(notdir $(@D)).txt
	@touch $@

.PHONY: bench-zoo bench-accuracy bench-models bench-hard bench-small bench-budgets
bench-zoo: $(call exported,$(ACCURACY_MODELS) $(REAL_MODELS))

bench-accuracy: all $(ORACLES_READY) $(QUARK_READY) $(call exported,$(ACCURACY_MODELS))
	@QUARK_PACKAGES=$(abspath $(DEPS)/quark) $(call RUN_BENCH,accuracy) $(ACCURACY_MODELS) $(BENCH_ARGS)

bench-models: all $(LANGUAGE_READY) $(call exported,$(REAL_MODELS))
	@PYTHONPATH=$(DEPS)/language $(call RUN_BENCH,real_models) $(REAL_MODELS) $(BENCH_ARGS)

bench-hard: all $(LANGUAGE_READY) $(call exported,$(HARD_MODELS))
	@PYTHONPATH=$(DEPS)/language $(call RUN_BENCH,real_models) $(HARD_MODELS) $(BENCH_ARGS)

bench-budgets: all $(ORACLES_READY) $(call exported,$(BUDGET_MODELS))
	@$(call RUN_BENCH,budgets) $(BUDGET_MODELS) $(BENCH_ARGS)

bench-small: all $(VENV_READY)
	@CALIBD_BINARY=$(abspath $(BUILD)/calibd) $(PYTHON) tests/bench/small_models.py $(MODELS)

$(ZOO)/%/about.json: | $(ORACLES_READY)
	@deploy/deps.sh bench
	$(call RUN_BENCH,zoo) --data $(DATA_FOLDER) $*
