/* Where models run: one of ONNX Runtime's execution providers. Each kind has a folder here. */
#pragma once

#include "engine/base/error.h"

#include <stdbool.h>

struct OrtSessionOptions;
struct OrtStatus;

typedef struct cal_provider {
    const char *name; /* as ONNX Runtime spells it */
    /* Adds its own settings to a session's options. `threads` work inside one run. */
    struct OrtStatus *(*configure)(struct OrtSessionOptions *options, int threads);
    /* Whether its integer kernels overflow on full-range weights, on this machine. */
    bool (*saturates)(void);
    bool is_plugin;
    bool rounds_float16;       /* see cpu/float16.h */
    const char *stands_in_for; /* the provider whose results it checks but cannot time, or NULL */
} cal_provider;

extern const cal_provider cal_provider_cpu;

/* The CPU, rounding as a device does that computes in float16. */
extern const cal_provider cal_provider_rounding_cpu;

/* The plugin that the process was started with, or the CPU if there is none. Fails if the plugin
 * cannot be used. It may start threads. */
cal_status cal_provider_open(const cal_provider **out, cal_error *err);

/* The CPU in place of the WebGPU provider, for a process that has not loaded that one. */
extern const cal_provider cal_provider_webgpu_on_cpu;
