# `make` builds build/calibd. The other targets live beside what they serve, in */*.mk.
.DEFAULT_GOAL := all
.DELETE_ON_ERROR:
.SECONDARY:

BUILD ?= build
DEPS ?= .deps
ONNX_PROTO ?= /usr/include/onnx/onnx.proto
export DEPS ORT_HOME

ORT_FOLDERS := $(shell DEPS='$(DEPS)' ORT_HOME='$(ORT_HOME)' deploy/find-onnxruntime.sh)
ORT_LIBDIR := $(word 2,$(ORT_FOLDERS))
ORT_CPPFLAGS := $(addprefix -isystem ,$(filter-out /usr/include,$(word 1,$(ORT_FOLDERS))))
# The program loads ONNX Runtime as it starts, from the first of these folders that holds it.
ORT_PRIVATE := $(filter-out /usr/lib%,$(ORT_LIBDIR))
ORT_NEWEST := $(if $(ORT_HOME),,$(abspath $(DEPS))/onnxruntime-newest)
ORT_RPATH = $(ORT_NEWEST) $(ORT_PRIVATE) $(DUCKDB)
# It loads DuckDB from there too, when it first meets a Parquet file.
DUCKDB := $(abspath $(DEPS))/duckdb
# conda-forge's build needs the newer libstdc++ beside it. Naming that one as our own dependency
# keeps another library, such as a sanitizer's, from loading the system's first.
ORT_CXX := $(if $(ORT_PRIVATE),$(wildcard $(ORT_LIBDIR)/libstdc++.so.6))
# A sanitizer's dlopen() sees only the older kind of run path.
ORT_LIBS = $(ORT_RPATH:%=-Wl,-rpath,%) -Wl,--disable-new-dtags -ldl \
	-Wl,--push-state,--no-as-needed $(ORT_CXX) -Wl,--pop-state

PACKAGES := libmicrohttpd jansson libuv sqlite3 libcurl libarchive libpcre2-8 nettle libjpeg \
	libpng libprotobuf-c libseccomp openblas libutf8proc sndfile soxr kissfft-float libwebp \
	libtiff-4 stb libmagic libmpg123 oniguruma
PACKAGE_CPPFLAGS := $(patsubst -I%,-isystem %,$(shell pkg-config --cflags $(PACKAGES) 2>/dev/null))
CFLAGS ?= -O2 -g
# A packager with a newer compiler can pass WERROR= to keep its new warnings from failing the build.
WERROR ?= -Werror
ALL_CPPFLAGS = -I. -isystem $(BUILD)/generated -D_GNU_SOURCE $(ORT_CPPFLAGS) \
	$(PACKAGE_CPPFLAGS) $(CPPFLAGS)
# Contraction into fused multiply-adds would make results depend on the compiler.
ALL_CFLAGS = -std=gnu11 -Wall -Wextra -Wshadow $(WERROR) -ffp-contract=off -pthread $(CFLAGS)
# The C library comes first, or libmagic would get Oniguruma's regcomp() in place of its own.
LIBS = -Wl,--as-needed -lc $(shell pkg-config --libs $(PACKAGES)) -lcsv $(ORT_LIBS) -lm $(LDFLAGS)

SOURCES := $(sort $(shell find engine storage api server -name '*.c' 2>/dev/null))
OBJECTS := $(SOURCES:%.c=$(BUILD)/%.o) $(BUILD)/generated/onnx.pb-c.o
LIBRARY := $(BUILD)/libcalibd.a

# For the targets that install first, and so must read this file again before they build.
SUBMAKE_FLAGS = --no-print-directory $(if $(filter -j%,$(MAKEFLAGS)),,-j$(shell nproc))

# Python serves only tests, lint and benchmarks. A target depends on $(VENV_READY) to run $(PYTHON),
# or on $(ORACLES_READY) to run $(ORACLES). Each stamp is named after its list's contents.
stamp = $(DEPS)/$(1)/installed-$(firstword $(shell cksum $(2)))
PYTHON := $(DEPS)/venv/bin/python
ORACLES := $(DEPS)/oracles/bin/python
VENV_READY := $(call stamp,venv,tests/requirements.txt)
ORACLES_READY := $(call stamp,oracles,tests/requirements-oracles.txt)

include $(wildcard api/*.mk deploy/*.mk engine/*/*.mk tests/*.mk)

.PHONY: all clean deps check-deps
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

$(BUILD)/generated/onnx.pb-c.c: $(wildcard $(ONNX_PROTO)) | check-deps
	@mkdir -p $(@D)
	protoc-c --proto_path=$(dir $(ONNX_PROTO)) --c_out=$(@D) $(ONNX_PROTO)

$(BUILD)/generated/onnx.pb-c.o: $(BUILD)/generated/onnx.pb-c.c
	$(CC) $(CFLAGS) -c -o $@ $<

deps:
	@deploy/deps.sh demo test
	@$(MAKE) --no-print-directory $(VENV_READY)

check-deps:
	@test -n '$(ORT_FOLDERS)' || { echo 'ONNX Runtime was not found$(ORT_HOME:%= in %).' \
		'Run `make deps`, or set ORT_HOME to the folder of a release.' >&2; exit 1; }
	@pkg-config --print-errors --short-errors --exists $(PACKAGES) && test -f $(ONNX_PROTO) || \
		{ echo 'A library or $(ONNX_PROTO) is missing. Run `make deps`.' >&2; exit 1; }

clean:
	rm -rf $(BUILD)

-include $(shell find $(BUILD) -name '*.d' 2>/dev/null)
