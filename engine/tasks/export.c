/* A calibration's total, as a file that another calibration of the same model can merge. */
#include "engine/tasks/kinds.h"
#include "engine/tasks/totals.h"

cal_status cal_task_export(cal_task *task, cal_error *err)
{
    CAL_OWNED(cal_stats) total = NULL;
    CAL_TRY(cal_task_load_total(task, &total, err));
    return cal_stats_save(total, cal_task_output(task, "body"), err);
}
