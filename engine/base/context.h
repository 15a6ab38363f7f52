/* What one task may use, and where it reports its progress. It changes only when the task learns
 * its target, or finds that its samples are large (engine/replay/large.h). */
#pragma once

#include "engine/base/limits.h"

#include <stdbool.h>
#include <stddef.h>

typedef struct {
    int threads;         /* at least 1 */
    const char *scratch; /* an empty folder that the task's caller removes */
    cal_limits limits;
    bool large_samples;
    /* Where the float model is measured, and where results run; see engine/runtime/provider.h. */
    const struct cal_provider *provider, *target_provider;
    struct cal_kept *kept;               /* see kept.h; NULL if nothing is kept */
    struct cal_model_files *model_files; /* such as its tokenizer.json; may be NULL */
    /* May be NULL. Called from any thread, but never from two at once. */
    void (*on_progress)(void *user, const char *stage, size_t done, size_t total);
    void *user;
} cal_context;

/* A task reports this stage before it reads the data set of any fit, and the daemon then verifies
 * those files. */
#define CAL_STAGE_LOADING_SAMPLES "loading samples"

static inline void cal_progress(const cal_context *context, const char *stage, size_t done,
                                size_t total)
{
    if (context->on_progress)
        context->on_progress(context->user, stage, done, total);
}
