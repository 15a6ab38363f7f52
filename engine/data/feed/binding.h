/* Which array feeds which input, in each table of a data set. Read-only once open. */
#pragma once

#include "engine/data/feed/feed.h"
#include "engine/data/feed/options.h"
#include "engine/data/formats/dataset.h"

/* What an input of a language model is for. */
typedef enum {
    CAL_ROLE_NONE,
    CAL_ROLE_IDS,
    CAL_ROLE_MASK,
    CAL_ROLE_TYPES,
    CAL_ROLE_POSITIONS,
    CAL_ROLE_PAST,
    CAL_ROLE_SWITCH, /* 0 for a run on a whole prompt that gives all its logits */
} cal_input_role;

/* A model's input, or the labels, which come last and may have any shape. */
typedef struct {
    cal_port port;
    int batch_axis;
    cal_shape stacked;        /* the port's shape, with that axis first */
    const char *array;        /* its name in the data */
    const json_t *constant;   /* for where the data lacks it, or NULL */
    const char *carried_from; /* an output's name, or NULL */
    bool renamed, is_labels;
    bool carry_inferred; /* from the names and shapes of the model's ports */
    cal_input_role role;
    bool implied; /* where the data lacks it, it follows from the other inputs */
    cal_shape implied_shape;
    const cal_preprocess *image_steps; /* adapted to this input, once images feed it */
} cal_slot;

typedef struct {
    const cal_column *column; /* NULL where a constant, a carry or its role fills the slot */
    bool shared;              /* all of the column serves every sample */
    const struct cal_decoder *decoder; /* NULL where the column's rows are given as they are */
    const void *plan;                  /* the decoder's own */
    bool varies;                       /* the decoder's samples may differ in shape */
} cal_source;

/* A table that holds samples. */
typedef struct {
    const cal_table *table;
    size_t first_sample, samples;
    bool feeds;          /* its arrays are given to the model as they are */
    bool whole;          /* its arrays are one sample or run, rather than rows of them */
    bool counted;        /* a decoder has set `samples` */
    bool all_noted;      /* a decoder has said which columns it leaves out */
    cal_source *sources; /* one for each slot */
} cal_bound_table;

typedef struct {
    cal_arena *arena;
    json_t *kept; /* an array: a copy of what `options` borrows, and constants made since */
    cal_fit_options options;
    struct {
        bool preprocess, sound, text, columns, csv;
    } used; /* of the options */
    cal_limits limits;
    cal_dataset *dataset;
    cal_slot *slots;
    size_t slot_count, input_count;
    const cal_port *outputs; /* borrowed, and only while it opens */
    size_t output_count;
    cal_bound_table *parts;
    size_t part_count, samples;
    json_t *files;      /* what cal_feed_files() gives */
    json_t *used_files; /* the request's, while it is being opened */
    bool has_carry, has_past;
    bool fitted; /* as in the request */

    /* The text decoder's. */
    const struct cal_text_settings *text_settings;
    bool has_read_text_files;

    /* The sound decoder's: the rate of the recordings so far, or 0. */
    int64_t sound_rate;

    /* The fields decoder's: the names of the columns that the lone input takes, or NULL until a
     * table with a header has settled them. */
    json_t *columns;
} cal_binding;

/* Clear *out, which starts zeroed, after a failure too. */
cal_status cal_binding_open(const cal_feed_request *request, cal_binding *out, cal_error *err);
void cal_binding_clear(cal_binding *binding);

/* The first step of opening: applies `inputs`, `constants` and `carry` to the model's inputs. */
cal_status cal_binding_make_slots(cal_binding *binding, const cal_feed_request *request,
                                  cal_error *err);

/* Once the files are chosen: an input that the data gives is not carried unless `carry` says so. */
void cal_binding_settle_carries(cal_binding *binding);

const cal_bound_table *cal_binding_part(const cal_binding *binding, size_t sample);

#define cal_binding_note(binding, ...) cal_note((binding)->dataset->notes, __VA_ARGS__)

bool cal_slot_needs_data(const cal_slot *slot);

/* The only input that needs data, or NULL. It takes an array of any name. */
const cal_slot *cal_binding_lone_input(const cal_binding *binding);

/* The first input whose array has one of the names, or NULL. */
cal_slot *cal_binding_named_input(const cal_binding *binding, const char *const *names);

/* The input that takes each kind of data, or NULL (takes.c). */
const cal_slot *cal_binding_ids_input(const cal_binding *binding);
cal_slot *cal_binding_sound_input(const cal_binding *binding);
bool cal_slot_is_named_for_sound(const cal_slot *slot);

/* Tells the data set what the model takes, and has it choose its files. */
cal_status cal_binding_choose_files(cal_binding *binding, cal_error *err);

/* Matches the table's columns to the inputs. Returns whether any found numbers under its name. */
bool cal_binding_find_columns(const cal_binding *binding, cal_bound_table *part);

bool cal_binding_uses(const cal_binding *binding, const cal_bound_table *part,
                      const cal_column *column);

/* The names of the table's columns, or of the unused ones. The caller frees it. */
char *cal_binding_list_columns(const cal_binding *binding, const cal_bound_table *part, bool all);

/* Fails if any input lacks the data that it needs. */
cal_status cal_binding_check_inputs(const cal_binding *binding, const cal_bound_table *part,
                                    cal_error *err);
