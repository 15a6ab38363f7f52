#include "engine/report/ranges.h"
#include "engine/base/file.h"
#include "engine/base/json.h"
#include "engine/base/text.h"
#include "engine/report/exports.h"
#include "engine/report/warnings.h"
#include "engine/search/build.h"
#include "engine/tasks/kinds.h"

#include <string.h>

/* A tensor that the plan passed over only because its neighbours were not observed, or that is not
 * the model's, came from `observe` and is wanted all the same. */
static bool stands_alone(const cal_workshop *shop, const char *name)
{
    if (!shop->prepared)
        return true;
    const cal_watchlist *list = &shop->prepared->watchlist;
    const cal_index *index = shop->variants[0]->network->index;
    bool watched = false, incomplete = false;
    CAL_EACH (watch, list->items, list->count) {
        const cal_value *value = cal_index_find(index, watch->name);
        watched |= cal_equal(watch->name, name);
        incomplete |= value && value->graph == shop->prepared->model->proto->graph &&
                      !cal_stats_find(shop->stats, watch->name);
    }
    return !watched || incomplete;
}

static cal_status describe(cal_workshop *shop, json_t *document, cal_error *err)
{
    if (shop->prepared) {
        CAL_OWNED(cal_plan) plan = NULL;
        CAL_TRY(cal_build_ranges(shop, &shop->asked, &plan, err));
        CAL_TRY(cal_build_weight_scales(shop, plan, err));
        cal_ranges_add_plan(document, plan);
        cal_warn_of_calibration(shop->warnings, plan, shop->stats);
    }
    for (size_t i = 0; shop->stats && i < cal_stats_tensor_count(shop->stats); i++) {
        const cal_tensor_stats *tensor = cal_stats_tensor(shop->stats, i);
        if (stands_alone(shop, cal_tensor_stats_name(tensor)))
            CAL_TRY(cal_ranges_add_observed(document, &shop->asked, tensor, err));
    }
    json_object_set_new(document, "samples",
                        json_integer(shop->stats ? (json_int_t)cal_stats_samples(shop->stats) : 0));
    json_object_set(document, "revision",
                    json_object_get(json_object_get(shop->task->input, "calibration"), "revision"));
    json_object_set(document, "warnings", shop->warnings);
    return CAL_OK;
}

cal_status cal_task_ranges(cal_task *task, cal_error *err)
{
    CAL_OWNED(cal_workshop) shop = NULL;
    CAL_TRY(cal_workshop_open(task, &shop, err));
    json_auto_t *document = cal_ranges_create();
    CAL_TRY(describe(shop, document, err));

    const char *format = cal_json_string_at(task->input, "format");
    const char *path = cal_task_output(task, "body");
    if (cal_equal(format, "tensorrt")) {
        CAL_AUTO char *text =
            cal_export_tensorrt(document, cal_json_string_at(task->input, "header"));
        return text ? cal_file_write(path, text, strlen(text), err)
                    : cal_fail_errno(err, "cannot write the cache");
    }
    json_auto_t *body =
        cal_equal(format, "aimet") ? cal_export_aimet(document) : json_incref(document);
    return cal_json_save(body, path, err);
}
