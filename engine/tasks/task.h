/* The engine's front door: one JSON task in, one JSON result and some files out. README.md here
 * gives each kind's fields. A task is cancelled by killing its process. */
#pragma once

#include "engine/base/context.h"
#include "engine/base/error.h"

/* The one costly thing that a worker keeps between tasks. Zero is empty. */
typedef struct {
    char *key;
    void *value;
    void (*release)(void *value);
} cal_task_cache;

typedef struct {
    const json_t *input;
    json_t *result;      /* an object to fill; the caller keeps it on failure too */
    cal_context context; /* cal_task_run() fills in the provider */
    cal_task_cache *cache;
} cal_task;

/* Runs the task that input.kind names. */
cal_status cal_task_run(cal_task *task, cal_error *err);

/* Lists a file in result.files under `role` and returns its path, which the result owns. */
const char *cal_task_output(cal_task *task, const char *role);

void *cal_task_cache_get(const cal_task_cache *cache, const char *key); /* NULL on a miss */
void cal_task_cache_put(cal_task_cache *cache, const char *key, void *value,
                        void (*release)(void *value));
void cal_task_cache_clear(cal_task_cache *cache);
