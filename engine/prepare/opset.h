/* Raises a model's opset through per-operator adapters, since relabelling alone changes results. */
#pragma once

#include "engine/graph/model.h"

/* Does nothing when the model is already there. Raises the IR version to match, and tidies. */
cal_status cal_opset_raise(cal_model *model, int opset, cal_error *err);
