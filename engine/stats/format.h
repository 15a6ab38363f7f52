/* The statistics file, as docs/statistics.md specifies it. Private to its writer and reader. */
#pragma once

#include "engine/stats/record.h"

#define XXH_INLINE_ALL
#include <xxhash.h>

#define STATS_MAGIC "CALSTATS"

enum {
    STATS_MAGIC_BYTES = sizeof STATS_MAGIC - 1,
    STATS_VERSION = 1,
    STATS_CHECKSUM_BYTES = sizeof(uint64_t),
};

typedef enum { NO_CHANNELS, CHANNELS_VARIED, CHANNELS_SECOND, CHANNELS_LAST } channel_kind;

_Static_assert(__BYTE_ORDER__ == __ORDER_LITTLE_ENDIAN__, "floats are stored as they lie");
