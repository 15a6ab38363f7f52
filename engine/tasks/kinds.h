/* One function for each kind of task in this folder's README.md. */
#pragma once

#include "engine/graph/model.h"
#include "engine/tasks/task.h"

cal_status cal_task_model(cal_task *task, cal_error *err);
cal_status cal_task_prepared(cal_task *task, cal_error *err);
cal_status cal_task_dataset(cal_task *task, cal_error *err);
cal_status cal_task_fit(cal_task *task, cal_error *err);
cal_status cal_task_observe(cal_task *task, cal_error *err);
cal_status cal_task_export(cal_task *task, cal_error *err);
cal_status cal_task_merge(cal_task *task, cal_error *err);
cal_status cal_task_sum(cal_task *task, cal_error *err);
cal_status cal_task_histogram(cal_task *task, cal_error *err);
cal_status cal_task_ranges(cal_task *task, cal_error *err);
cal_status cal_task_quantize(cal_task *task, cal_error *err);
cal_status cal_task_evaluate(cal_task *task, cal_error *err);
cal_status cal_task_generate(cal_task *task, cal_error *err);

/* Writes the file `model`, and `data` too with `apart` or if the model is over 2 GiB. */
cal_status cal_task_write_model(cal_task *task, const cal_model *model, bool apart, cal_error *err);
