# Only these files may use wider instructions; dispatch.c calls them where the CPU has them.
ifneq ($(filter x86_64-%,$(shell $(CC) -dumpmachine 2>/dev/null)),)
%_avx2.o: ISA_FLAGS := -mavx2
%_avx512.o: ISA_FLAGS := -mavx512f
endif
