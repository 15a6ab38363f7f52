/* What a task reuses of earlier tasks on its calibration; see engine/base/kept.h. */
#pragma once

#include "engine/base/kept.h"
#include "engine/tasks/task.h"

/* Points the task's context at *kept, if the daemon offers to keep products. Call it for every
 * task, once the context is otherwise complete. */
void cal_task_open_kept(cal_task *task, cal_kept *kept);

/* Gives the result and the files of an earlier run of the very same task, or else calls `run` and
 * keeps what it gives. A failure is not kept. */
cal_status cal_task_run_once(cal_task *task, cal_status (*run)(cal_task *task, cal_error *err),
                             cal_error *err);
