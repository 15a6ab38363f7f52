# The WebGPU provider, on a driver that needs no GPU. It shows what is computed and where, but
# nothing of speed. With WEBGPU_DRIVER= the machine's own driver is used.
WEBGPU_DRIVER ?= $(DEPS)/lavapipe/share/vulkan/icd.d/lvp_icd.$(shell uname -m).json
WEBGPU_READY := $(call stamp,webgpu,tests/requirements-webgpu.txt)
WEBGPU_ARGS ?= -n 2 tests/webgpu
WEBGPU_MODELS = $(or $(MODELS),minilm whisper t5 t5-decoder smollm2)
ON_WEBGPU = CALIBD_BINARY=$(abspath $(BUILD)/calibd) ORT_DISABLE_TELEMETRY=1 \
	$(if $(WEBGPU_DRIVER),VK_ICD_FILENAMES=$(abspath $(WEBGPU_DRIVER)) \
	ORT_WEBGPU_EP_ALLOW_SOFTWARE_ADAPTER=1)

.PHONY: test-webgpu bench-webgpu
test-webgpu: all $(VENV_READY) $(WEBGPU_READY) $(WEBGPU_DRIVER)
	@$(ON_WEBGPU) PYTHONPATH=$(DEPS)/webgpu:tests/e2e $(PYTHON) tests/run.py \
		--pytest -p conftest $(WEBGPU_ARGS)

bench-webgpu: all $(ORACLES_READY) $(WEBGPU_READY) $(WEBGPU_DRIVER) $(ZOO)/smollm2/model.onnx \
		$(patsubst %,$(ZOO)/%-folder/config.json,minilm whisper t5)
	@deploy/deps.sh bench
	@$(ON_WEBGPU) PYTHONPATH=$(DEPS)/webgpu:tests/webgpu $(call RUN_BENCH,webgpu) \
		--data $(DATA_FOLDER) $(WEBGPU_MODELS) $(BENCH_ARGS)

$(WEBGPU_READY): | $(VENV_READY)
	@deploy/deps.sh webgpu
	rm -rf $(@D)
	$(PYTHON) -m pip install -q --no-deps --target $(@D) -r tests/requirements-webgpu.txt
	@touch $@

# The provider rejects Debian 12's build of this driver as too old.
$(DEPS)/lavapipe/%.json:
	micromamba create -y -q -p $(abspath $(DEPS))/lavapipe --override-channels -c conda-forge \
		mesa-lavapipe

$(ZOO)/minilm-folder/config.json: EXPORT := --model sentence-transformers/all-MiniLM-L6-v2 \
	--library-name transformers --task feature-extraction
$(ZOO)/t5-folder/config.json: EXPORT := --model google-t5/t5-small --task text2text-generation
