# Loops over every weight of a model, which the compiler vectorises only at this level.
$(BUILD)/engine/refine/%.o $(BUILD)/engine/plan/weights.o $(BUILD)/engine/plan/network.o \
	$(BUILD)/engine/plan/rotation.o $(BUILD)/engine/search/noise.o $(BUILD)/engine/search/disturb.o: \
	ISA_FLAGS = -O3 -fno-trapping-math
