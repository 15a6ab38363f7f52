/* A recipe, parsed. docs/recipe.md says what each field means. */
#pragma once

#include "engine/recipe/forms.h"
#include "engine/recipe/metric.h"
#include "engine/recipe/settings.h"
#include "engine/recipe/targets.h"

/* Each enum's first value is "auto", and its names end with NULL. */
typedef enum { CAL_MODE_AUTO, CAL_MODE_SYM, CAL_MODE_MIXED, CAL_MODE_TRANSFORMER } cal_mode;
typedef enum {
    CAL_ELEMENTWISE_AUTO,
    CAL_ELEMENTWISE_NONE,
    CAL_ELEMENTWISE_CONVOLUTIONAL,
    CAL_ELEMENTWISE_GATED,
    CAL_ELEMENTWISE_ALL,
    CAL_ELEMENTWISE_WHOLE_GRAPH,
} cal_elementwise;
typedef enum { CAL_BIAS_AUTO, CAL_BIAS_NONE, CAL_BIAS_FAST, CAL_BIAS_FULL } cal_bias_correction;
typedef enum {
    CAL_ROUNDING_AUTO,
    CAL_ROUNDING_NEAREST,
    CAL_ROUNDING_COMPENSATED,
    CAL_ROUNDING_LEARNED,
    CAL_ROUNDING_SEQUENTIAL,
} cal_rounding;
typedef enum {
    CAL_OPERATORS_AUTO,
    CAL_OPERATORS_STANDARD,
    CAL_OPERATORS_ONNXRUNTIME
} cal_operators;
typedef enum { CAL_LOGITS_AUTO, CAL_LOGITS_ALL, CAL_LOGITS_LAST } cal_logits;
extern const char *const cal_operators_names[], *const cal_logits_names[];
extern const char *const cal_mode_names[],
    *const cal_elementwise_names[], *const cal_bias_correction_names[], *const cal_rounding_names[];

typedef struct {
    const char *dataset; /* NULL when there is no budget */
    const char *labels;
    const json_t *options; /* fit options for reading the data set, or NULL */
    cal_metric metric;
    double max_drop;
} cal_accuracy;

/* Each is NAN when it is not required. */
typedef struct {
    double max_drop, min_integer_share, min_speedup, max_size_ratio;
    double min_sqnr_db; /* NAN leaves it at CAL_LEAST_QUALITY_DB */
} cal_requirements;

/* A plain value that borrows the JSON it was read from. Absent JSON members are NULL. */
typedef struct {
    const json_t *source;
    const cal_target *target;
    cal_form form; /* auto only if no other field implies one */
    json_t *layers;
    cal_operators operators;
    cal_logits logits; /* never auto */
    cal_choice simplify, skip_padding;
    /* Some activations may get stored scales, which takes statistics or the caller's ranges. */
    bool calibrated;
    cal_mode mode;
    cal_elementwise elementwise;
    cal_choice activation_matmuls;
    cal_settings activations, weights;
    json_t *overrides, *ranges;
    json_t *ignored_scope, *only_scope;
    json_t *keep_float; /* loading a task turns these names into entries of `layers` */

    cal_bias_correction bias_correction;
    cal_rounding rounding;
    cal_choice smooth_quant, equalize, rotate;
    double alpha; /* NAN to search */

    bool fuse;
    json_t *fuse_groups;
    bool streamline, with_quantize, input_compatible, fold_quantize;
    json_t *pixel_outputs, *input_shapes;
    bool float16_cache;

    bool check;
    cal_accuracy accuracy;
    int64_t max_bytes; /* of the size budget; like max_ratio, 0 for none */
    double max_ratio;
    double min_speedup; /* of the speed budget; 0 for none */
    bool tune, frontier;
    cal_requirements require;
    const char *dataset;
    const json_t *dataset_options;
    int64_t last_fits; /* 0 for all */
} cal_recipe;

/* Checks all that can be checked without the model. */
cal_status cal_recipe_parse(const json_t *json, cal_recipe *out, cal_error *err);

/* What `overrides` says of one tensor. */
cal_settings cal_recipe_override(const cal_recipe *recipe, const char *tensor);

/* Whether the search may give each layer any form. */
bool cal_recipe_leaves_forms(const cal_recipe *recipe);
bool cal_recipe_has_budget(const cal_recipe *recipe);
bool cal_recipe_has_float16(const cal_recipe *recipe); /* for weights or for activations */

/* The recipe as JSON, with its defaults and choices spelled out. */
json_t *cal_recipe_json(const cal_recipe *recipe);
