/* What fuzz targets share. A target aborts when a promise is broken. */
#pragma once

#include "engine/base/error.h"
#include "engine/base/limits.h"

#include <stdbool.h>
#include <stddef.h>

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);

/* Small enough that no input is slow. */
#define FUZZ_LIMITS                                                                                \
    ((cal_limits){.expanded_bytes = 1 << 20,                                                       \
                  .image_pixels = 1 << 14,                                                         \
                  .protobuf_depth = 32,                                                            \
                  .json_depth = 32})

/* The path of a file with these bytes, valid until the next call. */
const char *fuzz_file(const void *data, size_t size_bytes);

/* A folder that is removed at exit. */
const char *fuzz_scratch(void);

/* Whether the status is CAL_OK. Aborts on a failure that has no message or that blames calibd. */
bool fuzz_ok(cal_status status, const cal_error *err);
