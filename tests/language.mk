# The benchmark of language models. It shares ZOO, DATA_FOLDER and RUN_BENCH with accuracy.mk.
LANGUAGE_MODELS = $(or $(MODELS),smollm2 distilgpt2)
$(ZOO)/smollm2/model.onnx: HUB_NAME := HuggingFaceTB/SmolLM2-135M-Instruct
$(ZOO)/distilgpt2/model.onnx: HUB_NAME := distilbert/distilgpt2
# llama.cpp comes from conda-forge, so its rows need micromamba.
LLAMA_CPP := $(if $(shell command -v micromamba),$(DEPS)/llama.cpp/bin)

.PHONY: bench-language
bench-language: all $(ORACLES_READY) $(LANGUAGE_READY) $(LLAMA_CPP) \
		$(LANGUAGE_MODELS:%=$(ZOO)/%/model.onnx)
	@PYTHONPATH=$(DEPS)/language $(call RUN_BENCH,language) --data $(DATA_FOLDER) \
		$(LLAMA_CPP:%=--llama-cpp %) $(LANGUAGE_MODELS) $(BENCH_ARGS)

$(ZOO)/smollm2/model.onnx $(ZOO)/distilgpt2/model.onnx: | $(EXPORTER_READY)
	PYTHONPATH=$(DEPS)/exporter $(ORACLES) -m optimum.commands.optimum_cli export onnx \
		--task text-generation-with-past --model $(HUB_NAME) $(@D)

$(DEPS)/llama.cpp/bin:
	micromamba create -y -q -p $(abspath $(@D)) --override-channels -c conda-forge 'llama.cpp=*=cpu*'

.PHONY: bench-language-memory
bench-language-memory: all $(ORACLES_READY)
	@CALIBD_BINARY=$(abspath $(BUILD)/calibd) $(ORACLES) tests/bench/language_memory.py $(BENCH_ARGS)

# Tiny random models from both of PyTorch's exporters. They are exported once, into the zoo.
.PHONY: test-families
test-families: all $(ORACLES_READY) $(EXPORTER_READY) $(LANGUAGE_READY)
	CALIBD_BINARY=$(abspath $(BUILD)/calibd) FAMILIES=$(ZOO)/families \
		PYTHONPATH=$(DEPS)/exporter:$(DEPS)/language:tests/e2e PYTEST_DISABLE_PLUGIN_AUTOLOAD=1 \
		$(ORACLES) -m pytest -q -p conftest -p no:cacheprovider tests/families
