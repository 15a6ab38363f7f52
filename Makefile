# `make` builds build/calibd. The other targets live beside what they serve, in */*.mk.
.DEFAULT_GOAL := all
.DELETE_ON_ERROR:
.SECONDARY:

BUILD ?= build
DEPS ?= .deps
PYTHON := $(DEPS)/venv/bin/python
ONNX_PROTO ?= /usr/include/onnx/onnx.proto
ORT_HOME ?= $(abspath $(DEPS)/onnxruntime)
ORT_CPPFLAGS := -isystem $(ORT_HOME)/include/onnxruntime/core/session
ORT_LIBS := -L$(ORT_HOME)/lib -Wl,-rpath,$(ORT_HOME)/lib -lonnxruntime

PACKAGES := libmicrohttpd jansson libuv sqlite3 libcurl libarchive libpcre2-8 nettle libjpeg \
	libpng libprotobuf-c openblas
CFLAGS ?= -O2 -g
ALL_CPPFLAGS = -I. -isystem $(BUILD)/generated -D_GNU_SOURCE $(ORT_CPPFLAGS) \
	$(patsubst -I%,-isystem %,$(shell pkg-config --cflags $(PACKAGES))) $(CPPFLAGS)
# Contraction into fused multiply-adds would make results depend on the compiler.
ALL_CFLAGS = -std=gnu11 -Wall -Wextra -Wshadow -Werror -ffp-contract=off -pthread $(CFLAGS)
LIBS = -Wl,--as-needed $(shell pkg-config --libs $(PACKAGES)) $(ORT_LIBS) -lm $(LDFLAGS)

SOURCES := $(sort $(shell find engine storage api server -name '*.c' 2>/dev/null))
OBJECTS := $(SOURCES:%.c=$(BUILD)/%.o) $(BUILD)/generated/onnx.pb-c.o
LIBRARY := $(BUILD)/libcalibd.a

include $(wildcard api/*.mk deploy/*.mk engine/*/*.mk tests/*.mk)

.PHONY: all clean
all: $(BUILD)/calibd

$(BUILD)/calibd: $(BUILD)/server/main.o $(LIBRARY)
	$(CC) $(ALL_CFLAGS) -o $@ $^ $(LIBS)

$(LIBRARY): $(filter-out $(BUILD)/server/main.o,$(OBJECTS))
	@rm -f $@
	@$(AR) rcsT $@ $^

$(BUILD)/%.o: %.c | $(BUILD)/generated/onnx.pb-c.c
	@mkdir -p $(@D)
	@echo "CC $<"
	@$(CC) $(ALL_CPPFLAGS) $(ALL_CFLAGS) $(ISA_FLAGS) -MMD -MP -c -o $@ $<

$(BUILD)/generated/onnx.pb-c.c: $(ONNX_PROTO)
	@mkdir -p $(@D)
	protoc-c --proto_path=$(<D) --c_out=$(@D) $<

$(BUILD)/generated/onnx.pb-c.o: $(BUILD)/generated/onnx.pb-c.c
	$(CC) $(CFLAGS) -c -o $@ $<

clean:
	rm -rf $(BUILD)

-include $(shell find $(BUILD) -name '*.d' 2>/dev/null)
