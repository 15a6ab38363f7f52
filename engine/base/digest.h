/* SHA-256 as lower-case hexadecimal. */
#pragma once

#include "engine/base/error.h"

#include <nettle/sha2.h>

typedef struct {
    char hex[2 * SHA256_DIGEST_SIZE + 1];
} cal_digest;

cal_digest cal_digest_finish(struct sha256_ctx *context);
cal_digest cal_digest_bytes(const void *bytes, size_t size_bytes);
cal_status cal_digest_file(const char *path, cal_digest *out, cal_error *err);
