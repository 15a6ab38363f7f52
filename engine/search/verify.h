/* Runs what the passes made on the samples. Usually one run shows that all is well. Otherwise the
 * passes are let in one at a time, and each that changes the results is added to `dropped`, which
 * is as cal_pass_job has it. */
#pragma once

#include "engine/builder/build.h"
#include "engine/check/judge.h"

cal_status cal_verify_float_passes(const cal_inputs *inputs, cal_judge *judge, cal_map *dropped,
                                   cal_error *err);

/* The trial gets the verdict of its finished model, without the dropped passes. */
cal_status cal_verify_finishing_passes(const cal_context *context, cal_judge *judge,
                                       cal_trial *trial, cal_map *dropped, cal_error *err);
