/* Bounds on what a file may ask of the engine. Exceeding one is CAL_TOO_LARGE. */
#pragma once

#include <stdint.h>

typedef struct {
    uint64_t expanded_bytes; /* of one archive, nested ones included */
    uint64_t image_pixels;
    int protobuf_depth;
    int json_depth;
} cal_limits;

#define CAL_DEFAULT_LIMITS                                                                         \
    ((cal_limits){.expanded_bytes = 256ULL << 30,                                                  \
                  .image_pixels = 200000000,                                                       \
                  .protobuf_depth = 100,                                                           \
                  .json_depth = 64})
