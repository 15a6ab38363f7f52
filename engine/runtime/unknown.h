/* Custom operators whose library calibd was not given. Such a model cannot run. But its weights can
 * be quantized without data, for which the runtime need only load the rest of the graph. */
#pragma once

#include "engine/graph/model.h"

/* The first of them, or NULL. */
const cal_node *cal_find_unknown_operator(const cal_model *model);

/* Fails with the remedy. `need` completes "the library is needed ...". */
cal_status cal_fail_unknown_operator(const cal_node *node, const char *need, cal_error *err);

/* Removes them, and makes inputs of their results. Fails if the graph does not show the type of a
 * result that another operator reads. */
cal_status cal_cut_unknown_operators(cal_model *model, cal_error *err);
