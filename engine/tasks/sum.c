/* Rebuilds a calibration's total from its fits, as after one is taken out. */
#include "engine/stats/stats.h"
#include "engine/tasks/kinds.h"

cal_status cal_task_sum(cal_task *task, cal_error *err)
{
    CAL_OWNED(cal_stats) total = cal_stats_create();
    const json_t *paths = json_object_get(task->input, "statistics");
    for (size_t i = 0; i < json_array_size(paths); i++) {
        CAL_OWNED(cal_stats) fit = NULL;
        CAL_TRY(cal_stats_load(json_string_value(json_array_get(paths, i)), &fit, err));
        CAL_TRY(cal_stats_merge(total, fit, err));
    }
    return cal_stats_save(total, cal_task_output(task, "total"), err);
}
