/* prepare UPLOAD FOLDER [OPSET [FINGERPRINT]]: runs the model task, prints its result, and writes
 * the prepared model, raised to OPSET, as FOLDER/prepared.onnx. With a fingerprint it is a repair.
 */
#include "engine/base/json.h"
#include "engine/graph/opset.h"
#include "engine/prepare/prepared.h"
#include "engine/tasks/task.h"

static cal_status prepare(cal_task *task, int opset, cal_error *err)
{
    CAL_TRY(cal_task_run(task, err));
    const char *path = cal_json_string_at(json_object_get(task->result, "files"), "prepared");
    if (!path)
        return cal_error_from_json(json_object_get(task->result, "refusal"), err);
    CAL_OWNED(cal_prepared) prepared = NULL;
    CAL_TRY(cal_prepared_load(path, &prepared, err));
    CAL_TRY(cal_opset_raise(prepared->model, opset, err));
    json_object_set(task->result, "folded", prepared->folded);
    return cal_model_save(prepared->model, cal_task_output(task, "prepared.onnx"), NULL, NULL, err);
}

int main(int argc, char **argv)
{
    if (argc < 3)
        return 2;
    json_auto_t *input = json_pack("{ss ss ss*}", "kind", "model", "path", argv[1], "fingerprint",
                                   argc > 4 ? argv[4] : NULL);
    json_auto_t *result = json_object();
    cal_task task = {.input = input,
                     .result = result,
                     .context = {.scratch = argv[2], .limits = CAL_DEFAULT_LIMITS}};
    cal_error err = {0};
    cal_status status = prepare(&task, argc > 3 ? (int)strtol(argv[3], NULL, 10) : 0, &err);
    if (status != CAL_OK)
        json_object_set_new(result, "error", cal_error_to_json(&err));
    json_dumpf(result, stdout, 0);
    return status != CAL_OK;
}
