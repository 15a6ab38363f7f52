/* The genai_config.json that onnxruntime-genai reads beside a model. */
#pragma once

#include "engine/base/context.h"
#include "engine/graph/model.h"

/* Describes a finished model, with the tokens and the sampling that the files beside the float one
 * name. Fails if that library could not run it. `passes` is their record, which then says why. */
cal_status cal_genai_config(const cal_context *context, const cal_model *model,
                            const json_t *passes, json_t **out, cal_error *err);
