/* Products of a task that its calibration keeps for later tasks, as files.
 *
 * A product's key is made of its name, its settings, and the scope of the task. The scope stands
 * for everything that all products depend on: the program and its libraries, the provider, the
 * processor, the model, the statistics and the samples. The settings must hold whatever else the
 * product's bytes depend on, so that finding a product never changes a result.
 *
 * The daemon may evict any product at any time. One that is missing or damaged is simply not found.
 * All of this is thread-safe. */
#pragma once

#include "engine/base/context.h"
#include "engine/base/digest.h"
#include "engine/base/file.h"

#include <sys/uio.h>

/* A new product is the file CAL_KEPT_NEW + key in the task's scratch folder. */
#define CAL_KEPT_NEW "kept-"

typedef struct cal_kept {
    const char *prefix; /* followed by a key, it is the path of an earlier task's product */
    cal_digest scope;
    _Atomic int64_t room_bytes; /* what this task may still add */
} cal_kept;

typedef struct {
    const void *bytes; /* aligned to a page */
    size_t size_bytes;
    cal_mapping file;
} cal_product;

/* Finds a product of this task or of an earlier one. `settings` may be NULL. */
bool cal_kept_get(const cal_context *context, const char *name, const json_t *settings,
                  cal_product *out);
void cal_product_clear(cal_product *product);

/* Fills the pieces from a product that has just their size. */
bool cal_kept_read(const cal_context *context, const char *name, const json_t *settings,
                   const struct iovec *pieces, size_t count);

/* Offers the pieces, joined, as a product. Without room for it, nothing happens. */
void cal_kept_put(const cal_context *context, const char *name, const json_t *settings,
                  const struct iovec *pieces, size_t count);
