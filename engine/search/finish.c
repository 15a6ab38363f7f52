#include "engine/search/finish.h"

#include "engine/passes/passes.h"
#include "engine/rewrite/rewrite.h"

cal_status cal_finish(const cal_plan *plan, bool float_interface, const cal_map *dropped,
                      cal_finished *out, cal_error *err)
{
    out->record = json_array();
    CAL_TRY(cal_rewrite(plan, float_interface, &out->model, &out->witnesses, err));
    return cal_passes_finish(plan, float_interface, dropped, out->model, out->record, err);
}

void cal_finished_clear(cal_finished *finished)
{
    cal_model_free(finished->model);
    json_decref(finished->record);
    *finished = (cal_finished){0};
}
