# At -O2, gcc leaves the loops over rows of pixels and values unvectorized.
$(BUILD)/engine/data/resize.o $(BUILD)/engine/data/cast.o: ISA_FLAGS += -ftree-vectorize
