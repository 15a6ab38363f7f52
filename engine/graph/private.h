/* What the files of this folder share about a model. */
#pragma once

#include "engine/base/map.h"
#include "engine/graph/store.h"

typedef struct {
    const void *items;
    size_t capacity;
} cal_roomy_array;

struct cal_model_private {
    cal_weight_file *files;
    size_t file_count;
    const cal_model *origin; /* the model whose bytes this one shares, or NULL */
    void **blocks;
    size_t block_count;
    cal_roomy_array *arrays; /* those that cal_model_grow() gave room to spare */
    size_t array_count;
    cal_map names; /* filled when the first fresh name is asked for */
};

/* A model with no proto yet. */
cal_model *cal_model_allocate(void);

/* Copies a name to the arena and notes that it is taken. */
char *cal_model_keep_name(cal_model *model, const char *name);
