/* The prepared model as an ONNX file, whose tensors are the ones that exported ranges name. */
#include "engine/prepare/prepared.h"
#include "engine/base/json.h"
#include "engine/tasks/kinds.h"

cal_status cal_task_write_model(cal_task *task, const cal_model *model, bool apart, cal_error *err)
{
    CAL_AUTO char *data_path = cal_format("%s/data", task->context.scratch);
    const char *path = cal_task_output(task, "model");
    CAL_TRY(apart ? cal_model_save_apart(model, path, data_path, err)
                  : cal_model_save(model, path, data_path, &apart, err));
    if (apart)
        cal_task_output(task, "data");
    return CAL_OK;
}

cal_status cal_task_prepared(cal_task *task, cal_error *err)
{
    CAL_OWNED(cal_prepared) prepared = NULL;
    CAL_TRY(cal_prepared_load(cal_json_string_at(task->input, "prepared"), &prepared, err));
    return cal_task_write_model(task, prepared->model, false, err);
}
