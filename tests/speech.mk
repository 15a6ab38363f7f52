# The benchmark of a folder with an encoder and its decoders. It shares ZOO, DATA_FOLDER and RUN_BENCH
# with accuracy.mk.
WHISPER_FOLDER := $(ZOO)/whisper-folder

.PHONY: bench-speech
bench-speech: all $(ORACLES_READY) $(EXPORTER_READY) $(WHISPER_FOLDER)/config.json
	@deploy/deps.sh bench
	@PYTHONPATH=$(DEPS)/exporter $(call RUN_BENCH,speech) --data $(DATA_FOLDER) $(BENCH_ARGS)

$(WHISPER_FOLDER)/config.json: EXPORT := --model openai/whisper-tiny \
	--task automatic-speech-recognition-with-past
$(ZOO)/%-folder/config.json: | $(EXPORTER_READY)
	rm -rf $(@D).part
	PYTHONPATH=$(DEPS)/exporter $(ORACLES) -m optimum.commands.optimum_cli export onnx \
		$(EXPORT) $(@D).part
	mv $(@D).part $(@D)
