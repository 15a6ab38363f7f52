/* Models and folders for unit tests. */
#pragma once

#include "engine/graph/edit.h"
#include "engine/runtime/session.h"

/* A context on the CPU, valid in the enclosing block. */
#define CONTEXT(thread_count, folder)                                                              \
    (&(cal_context){.threads = (thread_count),                                                     \
                    .scratch = (folder),                                                           \
                    .limits = CAL_DEFAULT_LIMITS,                                                  \
                    .provider = &cal_provider_cpu,                                                 \
                    .target_provider = &cal_provider_cpu})

/* Opset 13, with a float input "x" of [?, width], an output "y" and no nodes. */
cal_model *empty_model(int64_t width);

/* y = Relu(x) times a matrix "w" that has `gain` on its diagonal. The Relu's output is "h". */
cal_model *scaling_model(int64_t width, float gain);

/* cmocka fixtures: the state is the path of a new folder. */
int make_folder(void **state);
int remove_folder(void **state);
