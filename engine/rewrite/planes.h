/* Stores int5 and int6 levels in five or six bits each. ONNX has no such types, so they become an
 * int4 tensor of low bits and a packed one of high bits, which the runtime adds up to int8 as it
 * loads the model. Four bits for an integer kernel need only the first. Private to this folder. */
#pragma once

#include "engine/rewrite/qdq.h"

/* Takes int8 levels of the type, and returns the name of the int8 tensor that holds them. */
const char *cal_rewrite_planes(cal_rewriter *self, cal_graph *graph, const cal_qtype *type,
                               cal_tensor levels);
