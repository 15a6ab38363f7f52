/* Reads from the graph that the runtime really builds which layers run in integers. */
#pragma once

#include "engine/search/finish.h"

/* *out is by layer; the caller frees it. For a target
 * that is another runtime, it is what the forms promise. Fails if the runtime cannot load a model
 * that is meant for it, or one with rare types that has not been `run` yet. */
cal_status cal_confirm_kernels(const cal_context *context, const cal_plan *plan,
                               const cal_finished *finished, bool run, bool **out, cal_error *err);
