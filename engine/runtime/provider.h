/* Where models run: one of ONNX Runtime's execution providers. Each kind has a folder here. */
#pragma once

#include "engine/base/context.h"
#include "engine/base/error.h"

struct OrtSessionOptions;
struct OrtStatus;

typedef struct cal_provider {
    const char *name; /* as ONNX Runtime spells it */
    /* Adds its own settings to a session's options. `threads` work inside one run. */
    struct OrtStatus *(*configure)(struct OrtSessionOptions *options, int threads);
    /* Whether its integer kernels overflow on full-range weights, on this machine. */
    bool (*saturates)(void);
    bool is_plugin;
    bool rounds_float16; /* see cpu/float16.h */
} cal_provider;

extern const cal_provider cal_provider_cpu;

/* The CPU, standing in for a device that computes in float16. */
extern const cal_provider cal_provider_rounding_cpu;

/* The plugin that the process was started with, or the CPU if there is none. Fails if the plugin
 * cannot be used. It may start threads. */
cal_status cal_provider_open(const cal_provider **out, cal_error *err);

/* Where a result for a device is checked: on the context's plugin if that has this name, or any
 * name for NULL, and otherwise on the CPU that stands in for it. */
const cal_provider *cal_provider_for_device(const cal_context *context, const char *name);
