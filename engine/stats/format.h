/* The statistics file, version 1, which later releases must read. This header is private to its
 * writer and reader.
 *
 * Numbers are unsigned LEB128 unless a type is given, and typed ones are little-endian. A list
 * starts with its length, and text is a list of UTF-8 bytes. The parts have these fields, in order:
 *
 *   file      "CALSTATS", version, fingerprint (text: 64 hex digits, or empty without a model),
 *             samples, batches, samples with NaN, digest (u128), list of shards (u128), list of
 *             inputs, list of tensors, XXH3-64 of all before (u64)
 *   input     name, ONNX type, rank + 1, each dimension + 1 (0 where either varied), range, mean of
 *             magnitudes, NaN, infinities
 *   tensor    name, finite values, zeros, NaN, infinities, range, three means (of each sample's
 *             least value, greatest value and greatest magnitude), list of the ranges of the last
 *             4,096 batches, channels, list of pages
 *   range     least and greatest (f32); +inf and -inf when empty
 *   mean      count, sum
 *   sum       a 4-bit mask, then an i128 for each set bit k, in units of 2^(64k - 149)
 *   channels  0 (none) or 1 (their number varied) alone; or 2 (second axis) or 3 (last axis),
 *             count, values in each, all minima (f32), all maxima (f32), then for each its
 *             non-finite values and sum
 *   page      sign and exponent (a float's top 9 bits), width in bytes, 256 counts of that width:
 *             one for each value of the next 8 bits. Pages ascend and are not empty */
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
