/* A capped, seeded selection of stored batches, held in memory and complete, so that they can run
 * in any order: carried inputs have been filled by running the float model. */
#pragma once

#include "engine/base/context.h"
#include "engine/data/feed/feed.h"
#include "engine/graph/model.h"

typedef struct {
    cal_batch *batches;
    size_t count;
} cal_samples;

/* The consecutive batches of a data set with `carry`, from its first, for models that must run on
 * their own state. Each kept batch of that data set points to it, and shares in owning it. */
typedef struct cal_sequence {
    cal_batch *steps; /* all but the first lack the carried inputs */
    size_t count, owners;
    json_t *carried; /* {input: the output that feeds it} */
} cal_sequence;

typedef struct {
    const char *path;
    const json_t *options;  /* fit options, or NULL */
    size_t max_batches;     /* how many the fit took; 0 for all */
    bool inherited, fitted; /* these three are as in cal_feed_request */
    const json_t *columns;
} cal_sample_source;

typedef struct {
    const cal_sample_source *sources;
    size_t source_count;
    const char *labels;
    size_t max_samples, max_bytes; /* 0 for no cap; at least one batch is always taken */
    json_t *notes; /* NULL, or a list that gets the warnings from reading the sources */
} cal_samples_request;

/* Draws evenly from all sources, and shuffles, so that any prefix is a fair selection too. Batches
 * with NaN or infinity in an input are passed over. */
cal_status cal_samples_load(const cal_context *context, const cal_model *model,
                            const cal_samples_request *request, cal_samples *out, cal_error *err);
void cal_samples_clear(cal_samples *samples);

/* A view of up to `count` batches from `first`. It is not cleared. */
cal_samples cal_samples_slice(const cal_samples *samples, size_t first, size_t count);
size_t cal_samples_total(const cal_samples *samples); /* samples, not batches */

/* Opens one source for a model's inputs. `labels` may be NULL. */
cal_status cal_samples_open_feed(const cal_context *context, const cal_model *model,
                                 const cal_sample_source *source, const char *labels,
                                 cal_feed **out, cal_error *err);
