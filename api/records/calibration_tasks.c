#include "api/records/calibration_tasks.h"

#include "api/records/uploads.h"
#include "engine/base/text.h"

/* Replaying opens each data set that it draws from. To bound that cost, a task is offered
 * REPLAYED_FITS fits, spread evenly over the history. It is offered more if those hold fewer than
 * REPLAYED_SAMPLES samples. */
enum { REPLAYED_FITS = 32, REPLAYED_SAMPLES = 512 };

static json_t *statistics_of(cal_api *api, const json_t *fits, const char *except)
{
    json_t *paths = cal_store_own(api->store, json_array());
    for (size_t i = 0; i < json_array_size(fits); i++) {
        const char *fit = cal_id_of(json_array_get(fits, i));
        if (!cal_equal(fit, except))
            json_array_extend(paths, cal_file_find_series(api->store, fit, "statistics").paths);
    }
    return paths;
}

static json_t *total_of(cal_api *api, const char *id)
{
    json_t *paths = cal_file_find_series(api->store, id, "total").paths;
    return json_array_size(paths) ? paths
                                  : statistics_of(api, cal_calibration_fits(api, id, 0), NULL);
}

static json_t *describe(cal_api *api, const json_t *calibration, json_t *total)
{
    return cal_store_own(api->store,
                         json_pack("{s:s, s:O, s:O, s:O*}", "id", cal_id_of(calibration),
                                   "revision", json_object_get(calibration, "revision"), "total",
                                   total, "columns", json_object_get(calibration, "columns")));
}

json_t *cal_calibration_for_task(cal_api *api, const json_t *calibration)
{
    return describe(api, calibration, total_of(api, cal_id_of(calibration)));
}

/* The ids of the fits that have a stored data set, among `window` unless that is NULL. */
static json_t *replayable_ids(cal_api *api, const char *calibration, const json_t *window)
{
    if (!window)
        return cal_records_with_dataset(api->store, calibration);
    json_t *ids = cal_store_own(api->store, json_array());
    for (size_t i = 0; i < json_array_size(window); i++) {
        const json_t *fit = json_array_get(window, i);
        if (cal_dataset_path(api, cal_json_string_at(fit, "dataset")))
            json_array_append(ids, json_object_get(fit, "id"));
    }
    return ids;
}

/* {id: fit}, oldest first. The newest is always among them. */
static json_t *choose_replayed(cal_api *api, const json_t *ids)
{
    json_t *chosen = cal_store_own(api->store, json_object());
    size_t all = json_array_size(ids);
    int64_t samples = 0;
    for (size_t most = REPLAYED_FITS; json_object_size(chosen) < all && samples < REPLAYED_SAMPLES;
         most *= 2) {
        size_t count = CAL_MIN(most, all);
        json_object_clear(chosen);
        samples = 0;
        for (size_t i = 1; i <= count; i++) {
            const char *id = json_string_value(json_array_get(ids, i * all / count - 1));
            json_t *fit = cal_record_find(api->store, "fit", id);
            if (json_object_set(chosen, id, fit) != 0)
                return chosen; /* the store has failed */
            samples += cal_integer_at(fit, "samples");
        }
    }
    return chosen;
}

/* A data set that a recipe names is read with the options of its newest fit. */
static void add_newest_fit_of(cal_api *api, const char *calibration, const char *dataset,
                              json_t *fits)
{
    json_auto_t *fields = json_pack("{s:s*}", "dataset", dataset);
    cal_record_filter filter = {.type = "fit", .parent = calibration, .fields = fields, .limit = 1};
    if (dataset)
        json_array_extend(fits, cal_records_list(api->store, &filter, NULL));
}

static json_t *fit_for_task(cal_api *api, const json_t *fit, bool replayed)
{
    const char *dataset = cal_json_string_at(fit, "dataset");
    json_t *copy = json_pack("{s:s?, s:s?}", "dataset_id",
                             cal_resource_is_visible(api, dataset) ? dataset : NULL, "dataset",
                             replayed ? cal_dataset_path(api, dataset) : NULL);
    static const char *const kept[] = {"id",       "samples",     "batches", "options",
                                       "warnings", "onnxruntime", "provider"};
    CAL_EACH (key, kept, CAL_COUNT(kept))
        json_object_set(copy, *key, json_object_get(fit, *key));
    return copy;
}

json_t *cal_calibration_for_recipe(cal_api *api, const json_t *calibration, const json_t *recipe,
                                   bool all_fits)
{
    cal_store *store = api->store;
    const char *id = cal_id_of(calibration);
    const char *named = cal_json_string_at(recipe, "dataset");
    double last = json_number_value(json_object_get(recipe, "last_fits"));
    json_t *window = last > 0 && last < (double)cal_integer_at(calibration, "fits")
                         ? cal_calibration_fits(api, id, (int64_t)last)
                         : NULL;
    json_t *replayed = choose_replayed(api, named ? NULL : replayable_ids(api, id, window));

    json_t *listed = window     ? window
                     : all_fits ? cal_calibration_fits(api, id, 0)
                                : cal_store_own(store, json_array());
    const char *fit_id;
    json_t *fit;
    if (!window && !all_fits) {
        json_object_foreach (replayed, fit_id, fit)
            json_array_append(listed, fit);
        add_newest_fit_of(api, id, named, listed);
    }
    json_t *fits = json_array();
    for (size_t i = 0; i < json_array_size(listed); i++) {
        fit = json_array_get(listed, i);
        json_array_append_new(fits,
                              fit_for_task(api, fit, json_object_get(replayed, cal_id_of(fit))));
    }
    const json_t *model = cal_record_find(store, "model", cal_json_string_at(calibration, "model"));
    json_t *described =
        describe(api, calibration, window ? statistics_of(api, window, NULL) : total_of(api, id));
    json_object_update_new(
        described, json_pack("{s:O?, s:s?, s:o}", "model",
                             model ? cal_model_for_task(api, model, false) : NULL, "prepared",
                             cal_file_find(store, id, "prepared").path, "fits", fits));
    return described;
}

json_t *cal_calibration_adding_task(cal_api *api, const json_t *calibration, const char *kind)
{
    const char *id = cal_id_of(calibration);
    int64_t left = cal_calibration_batches_left(calibration);
    return cal_store_own(api->store,
                         json_pack("{s:s, s:O, s:s?, s:O, s:o?}", "kind", kind, "revision",
                                   json_object_get(calibration, "revision"), "prepared",
                                   cal_file_find(api->store, id, "prepared").path, "total",
                                   total_of(api, id), "max_batches",
                                   left < 0 ? NULL : json_integer(left)));
}

json_t *cal_calibration_sum_task(cal_api *api, const json_t *calibration, const char *except)
{
    const json_t *fits = cal_calibration_fits(api, cal_id_of(calibration), 0);
    return cal_store_own(api->store, json_pack("{s:s, s:O, s:O}", "kind", "sum", "revision",
                                               json_object_get(calibration, "revision"),
                                               "statistics", statistics_of(api, fits, except)));
}

bool cal_calibration_moved_on(const json_t *calibration, const cal_outcome *outcome)
{
    return cal_integer_at(calibration, "revision") != cal_integer_at(outcome->task, "revision");
}
