#include "api/records/calibrations.h"

#include "engine/base/text.h"
#include "storage/queue.h"

#include <inttypes.h>

cal_status cal_calibration_insert(cal_api *api, json_t *document, const json_t *model,
                                  cal_error *err)
{
    const json_t *refusal = json_object_get(model, "refusal");
    if (json_is_object(refusal))
        return cal_fail(err, CAL_INVALID, cal_json_string_at(refusal, "code"), "%s",
                        cal_json_string_at(refusal, "detail"));
    json_auto_t *defaults = json_pack(
        "{s:s?, s:i, s:i, s:i, s:i, s:b, s:n, s:b}", "model", cal_id_of(model), "samples", 0,
        "batches", 0, "fits", 0, "revision", 0, "enabled", true, "max_batches", "verified", false);
    json_object_update_missing(document, defaults);
    cal_record_insert(api->store, "calibration", NULL, document);
    cal_record_hold(api->store, cal_id_of(document), cal_id_of(model));
    cal_file prepared = cal_file_find(api->store, cal_id_of(model), "prepared");
    if (prepared.path)
        cal_file_put(api->store, cal_id_of(document), "prepared", &prepared);
    return CAL_OK;
}

cal_status cal_calibration_require_model(const json_t *calibration, cal_error *err)
{
    if (cal_json_string_at(calibration, "model"))
        return CAL_OK;
    return cal_fail(err, CAL_CONFLICT, "model_required",
                    "calibration '%s' has no model, so it only takes observed activations and "
                    "gives ranges; create one with {\"model\": ID}",
                    cal_id_of(calibration));
}

cal_status cal_calibration_require_fits(cal_api *api, const json_t *calibration, cal_error *err)
{
    if (cal_integer_at(calibration, "fits"))
        return CAL_OK;
    const char *id = cal_id_of(calibration);
    return cal_fail(
        err, CAL_CONFLICT, "no_statistics", "calibration '%s' has no statistics yet; %s", id,
        cal_queue_length(api->store, id, true) ? "wait for its partial_fit job to finish"
                                               : "call partial_fit with a data set first");
}

int64_t cal_calibration_batches_left(const json_t *calibration)
{
    if (!json_is_integer(json_object_get(calibration, "max_batches")))
        return -1;
    int64_t left =
        cal_integer_at(calibration, "max_batches") - cal_integer_at(calibration, "batches");
    return CAL_MAX(left, 0);
}

/* Whether a running fit is known to need all the batches that are left. */
static bool is_being_filled(cal_api *api, const json_t *calibration)
{
    const json_t *plan = cal_queue_first_writer_plan(api->store, cal_id_of(calibration));
    return json_is_true(
        json_object_get(json_array_get(json_object_get(plan, "steps"), 0), "fills"));
}

json_t *cal_calibration_closed(cal_api *api, const json_t *calibration, bool for_job)
{
    int64_t left = cal_calibration_batches_left(calibration);
    json_t *warnings = cal_store_own(api->store, json_array());
    if (json_is_false(json_object_get(calibration, "enabled")))
        cal_warn(warnings, "calibration_disabled",
                 "the data was ignored because the calibration is disabled; PATCH it with "
                 "{\"enabled\": true} to collect again");
    else if (left == 0 || (left > 0 && !for_job && is_being_filled(api, calibration)))
        cal_warn(warnings, "max_batches_reached",
                 "the data was ignored because the calibration has its limit of %" PRId64
                 " batches%s; PATCH max_batches to collect more",
                 cal_integer_at(calibration, "max_batches"),
                 left ? ", counting those of the fit that is running" : "");
    return json_array_size(warnings) ? warnings : NULL;
}

json_t *cal_calibration_fits(cal_api *api, const char *id, int64_t newest)
{
    cal_record_filter filter = {.type = "fit", .parent = id, .limit = newest};
    const json_t *newest_first = cal_records_list(api->store, &filter, NULL);
    json_t *fits = cal_store_own(api->store, json_array());
    for (size_t i = json_array_size(newest_first); i-- > 0;)
        json_array_append(fits, json_array_get(newest_first, i));
    return fits;
}

json_t *cal_fit_new(cal_api *api, const json_t *calibration, const char *kind, json_t *reported)
{
    json_t *fit =
        json_pack("{s:s, s:s, s:s, s:n, s:{}, s:n}", "id", cal_id_random("fit").text, "calibration",
                  cal_id_of(calibration), "kind", kind, "dataset", "options", "job");
    json_object_update_missing(fit, reported);
    json_object_update_missing_new(
        fit, json_pack("{s:i, s:i, s:[]}", "samples", 0, "batches", 0, "warnings"));
    return cal_store_own(api->store, fit);
}

static void add_to(json_t *object, const char *key, int64_t amount)
{
    json_object_set_new(object, key, json_integer(cal_integer_at(object, key) + amount));
}

static void recount(json_t *calibration, const json_t *fit, int sign)
{
    add_to(calibration, "samples", sign * cal_integer_at(fit, "samples"));
    add_to(calibration, "batches", sign * cal_integer_at(fit, "batches"));
    add_to(calibration, "fits", sign);
}

static void save_revision(cal_api *api, json_t *calibration)
{
    add_to(calibration, "revision", 1);
    cal_record_update(api->store, calibration);
}

/* Call this before the fit is counted. */
static void add_to_total(cal_api *api, const json_t *calibration, const cal_file *added,
                         const cal_file *total)
{
    const char *id = cal_id_of(calibration);
    if (total || !cal_integer_at(calibration, "fits"))
        cal_file_put(api->store, id, "total", total ? total : added);
    else if (cal_file_find(api->store, id, "total").path)
        cal_file_append(api->store, id, "total", added);
}

static void warn_of_duplicate(cal_api *api, const json_t *calibration, json_t *fit)
{
    const char *digest = cal_json_string_at(fit, "digest");
    if (!digest)
        return;
    json_auto_t *same = json_pack("{s:s}", "digest", digest);
    cal_record_filter filter = {
        .type = "fit", .parent = cal_id_of(calibration), .fields = same, .limit = 1};
    const json_t *earlier = json_array_get(cal_records_list(api->store, &filter, NULL), 0);
    if (earlier && !cal_equal(cal_id_of(earlier), cal_id_of(fit)))
        cal_warn(json_object_get(fit, "warnings"), "duplicate_samples",
                 "the same samples were already fitted, in fit '%s', and now count twice; delete "
                 "one of the two fits if that was not meant",
                 cal_id_of(earlier));
}

void cal_fit_add(cal_api *api, json_t *calibration, json_t *fit, const cal_file *statistics,
                 const cal_file *total)
{
    warn_of_duplicate(api, calibration, fit);
    cal_record_insert(api->store, "fit", cal_id_of(calibration), fit);
    cal_record_hold(api->store, cal_id_of(fit), cal_json_string_at(fit, "dataset"));
    cal_file_put(api->store, cal_id_of(fit), "statistics", statistics);
    add_to_total(api, calibration, statistics, total);
    recount(calibration, fit, 1);
    save_revision(api, calibration);
}

void cal_fit_extend(cal_api *api, json_t *calibration, const json_t *old, json_t *fit,
                    const cal_file *statistics, const cal_file *total)
{
    json_object_set(fit, "id", json_object_get(old, "id"));
    json_object_set(fit, "created_at", json_object_get(old, "created_at"));
    warn_of_duplicate(api, calibration, fit);
    cal_record_update(api->store, fit);
    (total ? cal_file_put : cal_file_append)(api->store, cal_id_of(fit), "statistics", statistics);
    add_to_total(api, calibration, statistics, total);
    recount(calibration, old, -1);
    recount(calibration, fit, 1);
    save_revision(api, calibration);
}

void cal_fit_remove(cal_api *api, json_t *calibration, const json_t *fit, const cal_file *total)
{
    cal_record_delete(api->store, cal_id_of(fit));
    if (total)
        cal_file_put(api->store, cal_id_of(calibration), "total", total);
    else
        cal_file_drop(api->store, cal_id_of(calibration), "total");
    recount(calibration, fit, -1);
    if (!cal_integer_at(calibration, "fits"))
        json_object_del(calibration, "columns");
    save_revision(api, calibration);
}
