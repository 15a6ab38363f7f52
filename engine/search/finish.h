/* The model that a user gets of a plan: rewritten, and then finished by the passes. */
#pragma once

#include "engine/base/context.h"
#include "engine/plan/plan.h"

/* Zero is empty. */
typedef struct {
    cal_model *model;
    const char **witnesses; /* as cal_rewrite() has them; they belong to the model */
    json_t *record;         /* of the finishing passes */
} cal_finished;

/* `dropped` is as cal_pass_job has it. Clear *out on failure too. */
cal_status cal_finish(const cal_plan *plan, bool float_interface, const cal_map *dropped,
                      cal_finished *out, cal_error *err);
void cal_finished_clear(cal_finished *finished);
