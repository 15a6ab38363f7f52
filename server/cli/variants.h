/* The precisions in which transformers.js looks for a model, and what its config.json says of them.
 */
#pragma once

#include "server/cli/local_files.h"

typedef struct {
    const char *name;   /* transformers.js's `dtype` */
    const char *suffix; /* before ".onnx" */
    const char *fields; /* of its recipe, as JSON; NULL for the float model as it is */
} cal_variant;

enum { CAL_VARIANT_COUNT = 5 };

typedef struct {
    const cal_variant *items[CAL_VARIANT_COUNT];
    size_t count;
} cal_variants;

/* Reads a list such as "q8,fp16". A recipe that sets what a variant sets is refused. */
cal_status cal_variants_parse(const char *text, const json_t *recipe, cal_variants *out,
                              cal_error *err);

/* The fields that a variant adds to the recipe, or NULL. The caller owns them. */
json_t *cal_variant_fields(const cal_variant *variant);

/* The name under which transformers.js fetches the nth file of a model's external data. The caller
 * frees it. */
char *cal_loader_data_name(const char *model, size_t index);

typedef struct {
    const char *folder;          /* that was written */
    const cal_name_list *models; /* all that it holds */
    /* Those that it holds; empty if it has all that the original had. */
    const cal_variants *variants;
    bool has_cache; /* a model takes past keys and values */
} cal_written_folder;

/* Makes `transformers.js_config` in the folder's config.json true of its files. The rest of that
 * file keeps its bytes. */
cal_status cal_variants_update_config(const cal_written_folder *written, cal_error *err);
