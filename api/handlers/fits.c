/* Listing and deleting a calibration's fits. */
#include "api/handlers/handlers.h"
#include "api/records/calibration_tasks.h"
#include "api/records/repair.h"
#include "engine/base/text.h"

cal_status cal_handle_list_fits(cal_api *api, cal_call *call, cal_error *err)
{
    json_t *calibration;
    CAL_TRY(cal_resource_find(api, "calibration", call->id, &calibration, err));
    cal_record_filter filter = {.type = "fit", .parent = call->id, .oldest_first = true};
    return cal_resource_reply_page(api, call, filter, err);
}

static cal_status find_fit(cal_api *api, const cal_call *call, json_t **calibration, json_t **fit,
                           cal_error *err)
{
    CAL_TRY(cal_resource_find(api, "calibration", call->id, calibration, err));
    *fit = cal_record_find(api->store, "fit", call->child_id);
    if (!cal_equal(cal_json_string_at(*fit, "calibration"), call->id))
        return cal_fail(err, CAL_NOT_FOUND, "not_found",
                        "this calibration has no fit '%.100s'; GET /v1/calibrations/%s/fits lists "
                        "those it has",
                        call->child_id, call->id);
    return CAL_OK;
}

cal_status cal_handle_get_fit(cal_api *api, cal_call *call, cal_error *err)
{
    json_t *calibration, *fit;
    CAL_TRY(find_fit(api, call, &calibration, &fit, err));
    cal_resource_reply(api, call, "fit", fit, 200);
    return CAL_OK;
}

static void delete_fit(cal_api *api, cal_call *call, json_t *calibration, const json_t *fit,
                       const cal_file *total)
{
    cal_fit_remove(api, calibration, fit, total);
    call->reply.status = 204;
}

cal_status cal_handle_delete_fit(cal_api *api, cal_call *call, cal_error *err)
{
    json_t *calibration, *fit;
    CAL_TRY(find_fit(api, call, &calibration, &fit, err));
    json_t *sum = cal_calibration_sum_task(api, calibration, call->child_id);
    const json_t *others = json_object_get(sum, "statistics");
    /* Damage to another fit must not keep this one from going. */
    if (json_array_size(others) && !cal_first_damaged(api, others))
        call->task = json_incref(sum);
    else
        delete_fit(api, call, calibration, fit, NULL);
    return CAL_OK;
}

cal_status cal_finish_delete_fit(cal_api *api, cal_call *call, const cal_outcome *outcome,
                                 cal_error *err)
{
    json_t *calibration, *fit;
    CAL_TRY(find_fit(api, call, &calibration, &fit, err));
    /* If the sum failed, as on a full disk, later tasks add up the other fits themselves. */
    const cal_file *total = cal_outcome_file(outcome, "total");
    delete_fit(api, call, calibration, fit,
               cal_calibration_moved_on(calibration, outcome) ? NULL : total);
    return CAL_OK;
}
