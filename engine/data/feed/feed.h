/* Turns a data set and fit options into the batches that a model's inputs need. */
#pragma once

#include "engine/base/file.h"
#include "engine/base/tensor.h"
#include "engine/data/formats/companions.h"

typedef struct cal_feed cal_feed;

typedef struct {
    const char *path;      /* the data set as uploaded */
    const json_t *options; /* fit options, or NULL; `dataset` and `max_drift` are not read here */
    /* The options are another data set's. Those that prepare samples hold where they apply, and
     * those that choose files and samples are passed over. */
    bool inherited;
    bool fitted; /* a fit has accepted the data set, so no doubt about its files is an error now */
    const json_t
        *columns; /* what cal_feed_columns() gave for the calibration's first table, or NULL */
    const cal_port *inputs;
    size_t input_count;
    const int *batch_axes; /* for each input, the axis that counts samples; NULL if all are 0 */
    const cal_port
        *outputs; /* or NULL; they tell a carried state, and a model that generates text */
    size_t output_count;
    cal_model_files *model; /* such as tokenizer.json, or NULL; they must outlive the feed */
    const char *labels;     /* an array to deliver beside the inputs, or NULL */
    const char *scratch;    /* a folder for expanded archives */
    cal_limits limits;
    /* Or NULL. An object that gets, as a key, the path of every file of an archive that gave
     * samples or labels. */
    json_t *used_files;
} cal_feed_request;

typedef struct {
    cal_tensors inputs;  /* in the model's order, less those that a carry will fill */
    cal_tensors outputs; /* of the float model, where a caller has kept them */
    cal_tensors labels;  /* one tensor if asked for, with a row for each real sample */
    size_t samples;      /* not counting the repeats that fill a fixed batch */
    size_t repeats;      /* those rows, which come last */
    /* For a replayed batch of a data set with `carry`: where it stands in it (replay/samples.h). */
    struct cal_sequence *sequence;
    size_t step;
    cal_mapping spilled; /* holds the inputs' values, unless it is empty (replay/large.h) */
} cal_batch;

/* Checks fit options without touching a file, so the daemon may call it. */
cal_status cal_fit_options_check(const json_t *options, cal_error *err);

/* Binds arrays to inputs and checks shapes and types. Copies what it needs of the request. */
cal_status cal_feed_open(const cal_feed_request *request, cal_feed **out, cal_error *err);
void cal_feed_free(cal_feed *feed);
CAL_OWNED_TYPE(cal_feed)

size_t cal_feed_batch_count(const cal_feed *feed);
size_t cal_feed_sample_count(const cal_feed *feed);
size_t cal_feed_batch_samples(const cal_feed *feed, size_t index);
json_t *cal_feed_notes(const cal_feed *feed); /* borrowed [{code, detail}] */

/* The files that gave samples, borrowed: {count, paths, folders: {folder: count}}. Each list stops
 * at 100 entries. */
json_t *cal_feed_files(const cal_feed *feed);

/* The names of the columns that feed the model's only input, in order, or NULL. Borrowed. */
json_t *cal_feed_columns(const cal_feed *feed);

/* Overwrites *out, and leaves it empty on failure. Thread-safe, in any order. Memory does not grow
 * with the number of batches read. */
cal_status cal_feed_read(cal_feed *feed, size_t index, cal_batch *out, cal_error *err);
void cal_batch_clear(cal_batch *batch);

/* With `carry`, batches must run in order, and each but the first must be completed from the
 * outputs of the one before. */
bool cal_feed_has_carry(const cal_feed *feed);
json_t *cal_feed_carried_inputs(const cal_feed *feed); /* a new {input: the output that feeds it} */
cal_status cal_feed_carry(const cal_feed *feed, const cal_tensors *previous_outputs,
                          cal_batch *batch, cal_error *err);
