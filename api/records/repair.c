#include "api/records/repair.h"

#include "api/records/calibration_tasks.h"
#include "api/records/uploads.h"
#include "engine/base/text.h"
#include "storage/damage.h"

static const char *remedy_for(const char *role)
{
    static const struct {
        const char *role, *remedy;
    } remedies[] = {
        {"upload", "upload the same file again, or delete the resource"},
        {"statistics", "delete the fit, and add its data again"},
        {"prepared", "delete the model with its calibrations, and upload it again"},
    };
    CAL_EACH (row, remedies, CAL_COUNT(remedies))
        if (cal_equal(row->role, role))
            return row->remedy;
    return "run the job again, or delete it";
}

/* Names a damaged file by one of its owners: `used` if the caller may see that, else any such. The
 * caller frees it. */
static char *name_file(cal_api *api, const char *path, const char *used, const char *role)
{
    const json_t *owners = cal_file_owners(api->store, path);
    for (size_t i = 0; !used || !cal_resource_is_visible(api, used); i++) {
        if (i == json_array_size(owners))
            return cal_format("the stored '%s' file of another token's resource", role);
        used = cal_id_of(json_array_get(owners, i));
    }
    return cal_format("the stored '%s' file of '%s'", role, used);
}

static cal_status fail_damaged(cal_api *api, const char *path, const char *owner, const char *role,
                               cal_error *err)
{
    CAL_AUTO char *file = name_file(api, path, owner, role);
    return cal_fail(err, CAL_CONFLICT, "damaged_file",
                    "%s is damaged or lost, and cannot be made again; %s", file, remedy_for(role));
}

/* A calibration's total is summed from its fits. */

static json_t *sum_again(cal_api *api, json_t *calibration)
{
    return cal_calibration_sum_task(api, calibration, NULL);
}

static bool keep_total(cal_api *api, json_t *calibration, const cal_outcome *outcome)
{
    const cal_file *total = cal_outcome_file(outcome, "total");
    if (total && !cal_calibration_moved_on(calibration, outcome))
        cal_file_put(api->store, cal_id_of(calibration), "total", total);
    return total;
}

/* A fit's statistics come from running its data set again, if that gives the same samples. */

static json_t *fit_again(cal_api *api, json_t *fit)
{
    const char *dataset = cal_dataset_path(api, cal_json_string_at(fit, "dataset"));
    const char *id = cal_json_string_at(fit, "calibration");
    const json_t *calibration = cal_record_find(api->store, "calibration", id);
    const json_t *model =
        cal_record_find(api->store, "model", cal_json_string_at(calibration, "model"));
    if (!dataset || !model)
        return NULL;
    return cal_store_own(api->store,
                         json_pack("{s:s, s:O, s:s?, s:s, s:O, s:O*, s:O, s:b}", "kind", "fit",
                                   "model", cal_model_for_task(api, model, false), "prepared",
                                   cal_file_find(api->store, id, "prepared").path, "dataset",
                                   dataset, "options", json_object_get(fit, "options"), "columns",
                                   json_object_get(calibration, "columns"), "max_batches",
                                   json_object_get(fit, "batches"),
                                   /* Only the fits of that version name no provider. */
                                   "as_version_0_1", !json_object_get(fit, "provider")));
}

static bool keep_statistics(cal_api *api, json_t *fit, const cal_outcome *outcome)
{
    const cal_file *statistics = cal_outcome_file(outcome, "statistics");
    const json_t *found = json_object_get(outcome->result, "fit");
    if (!statistics ||
        !json_equal(json_object_get(found, "digest"), json_object_get(fit, "digest")) ||
        !json_equal(json_object_get(found, "batches"), json_object_get(fit, "batches")))
        return false;
    cal_file_put(api->store, cal_id_of(fit), "statistics", statistics);
    return true;
}

/* A model's other files come from reading its upload again. */

static json_t *read_again(cal_api *api, json_t *model)
{
    cal_upload_source source = {.type = "model",
                                .file = cal_file_find(api->store, cal_id_of(model), "upload"),
                                .file_name = cal_json_string_at(model, "file_name")};
    json_t *task = cal_store_own(api->store, cal_upload_task(&source));
    json_object_set(task, "fingerprint", json_object_get(model, "fingerprint"));
    return task;
}

/* The file may come out otherwise than under an earlier calibd. Statistics can go on with it only
 * if the fingerprint is the same, and then calibrations get the new file too. */
static bool keep_model_file(cal_api *api, json_t *model, const cal_outcome *outcome)
{
    const json_t *repair = json_object_get(outcome->task, "repairs");
    const char *role = cal_json_string_at(repair, "role");
    const cal_file *file = cal_outcome_file(outcome, role);
    const json_t *info = json_object_get(outcome->result, "info");
    if (!file ||
        (cal_equal(role, "prepared") &&
         !json_equal(json_object_get(info, "fingerprint"), json_object_get(model, "fingerprint"))))
        return false;
    const json_t *owners = cal_file_owners(api->store, cal_json_string_at(repair, "path"));
    for (size_t i = 0; i < json_array_size(owners); i++)
        if (cal_equal(cal_json_string_at(json_array_get(owners, i), "role"), role))
            cal_file_put(api->store, cal_id_of(json_array_get(owners, i)), role, file);
    return true;
}

typedef struct {
    const char *type, *role;
    json_t *(*task)(cal_api *api, json_t *owner); /* NULL if the file cannot be made */
    bool (*keep)(cal_api *api, json_t *owner, const cal_outcome *outcome);
} derivation;

/* A row's task reads only uploads and the files of later rows, so repairs cannot form a cycle. */
static const derivation derivations[] = {
    {"calibration", "total", sum_again, keep_total},
    {"fit", "statistics", fit_again, keep_statistics},
    {"model", "prepared", read_again, keep_model_file},
    {"model", "nodes", read_again, keep_model_file},
    {"model", "config", read_again, keep_model_file},
};

static const derivation *derivation_of(const json_t *owner)
{
    CAL_EACH (row, derivations, CAL_COUNT(derivations))
        if (cal_equal(row->type, cal_json_string_at(owner, "type")) &&
            cal_equal(row->role, cal_json_string_at(owner, "role")))
            return row;
    return NULL;
}

const char *cal_first_damaged(cal_api *api, const json_t *paths)
{
    for (size_t i = 0; i < json_array_size(paths); i++) {
        const char *path = json_string_value(json_array_get(paths, i));
        if (cal_file_condition(api->store, path) == CAL_DAMAGED)
            return path;
    }
    return NULL;
}

/* Only a path that the store gave out counts, and not text from a user that looks like one. */
static void gather_paths(const cal_store *store, json_t *value, const json_t *except, json_t *set)
{
    const char *key;
    size_t index;
    json_t *item;
    if (value == except)
        return;
    if (json_is_string(value) && cal_file_found(store, json_string_value(value)))
        json_object_set(set, json_string_value(value), value);
    json_object_foreach (value, key, item)
        gather_paths(store, item, except, set);
    json_array_foreach (value, index, item)
        gather_paths(store, item, except, set);
}

static json_t *paths_in(const cal_store *store, json_t *value, const json_t *except)
{
    json_auto_t *set = json_object();
    gather_paths(store, value, except, set);
    json_t *paths = json_array(), *path;
    const char *key;
    json_object_foreach (set, key, path)
        json_array_append(paths, path);
    return paths;
}

static cal_status repair_first(cal_api *api, json_t **task, const derivation *first, cal_error *err)
{
    cal_store *store = api->store;
    json_t *fits = json_object_get(json_object_get(*task, "calibration"), "fits");
    json_t *reads = paths_in(store, *task, fits);
    json_object_set_new(*task, "reads", reads);
    json_object_set_new(*task, "may_replay", paths_in(store, fits, NULL));
    const char *path = cal_first_damaged(api, reads);
    if (!path)
        return CAL_OK;

    const json_t *found = cal_file_found(store, path);
    fail_damaged(api, path, cal_json_string_at(found, "owner"), cal_json_string_at(found, "role"),
                 err);
    /* Any owner will do, since all that have these bytes have this one file. */
    const json_t *owners = cal_file_owners(store, path);
    for (size_t i = 0; i < json_array_size(owners); i++) {
        json_t *owner = json_array_get(owners, i);
        const derivation *row = derivation_of(owner);
        json_t *document =
            row && row >= first ? cal_record_find(store, row->type, cal_id_of(owner)) : NULL;
        json_t *repair = document ? row->task(api, document) : NULL;
        if (!repair || repair_first(api, &repair, row + 1, err) != CAL_OK)
            continue;
        json_object_set_new(owner, "path", json_string(path));
        if (!json_object_get(repair, "repairs"))
            json_object_set(repair, "repairs", owner);
        *task = repair;
        return CAL_OK;
    }
    return CAL_CONFLICT;
}

cal_status cal_repair_first(cal_api *api, json_t **task, cal_error *err)
{
    cal_error failure;
    if (repair_first(api, task, derivations, &failure) == CAL_OK)
        return CAL_OK;
    *err = failure;
    return err->status;
}

bool cal_repair_is_due(const cal_outcome *outcome)
{
    return outcome->found_damage || json_object_get(outcome->task, "repairs") ||
           cal_equal(cal_json_string_at(outcome->task, "kind"), "verify");
}

/* Fails if a data set that the task may have replayed is damaged. Starting the task again would not
 * report this, because such files are verified only after they have been used. */
static cal_status fail_if_replayed(cal_api *api, const cal_outcome *outcome, cal_error *err)
{
    const char *path = cal_first_damaged(api, json_object_get(outcome->task, "may_replay"));
    if (!path || !json_array_size(cal_file_owners(api->store, path)))
        return CAL_OK;
    const json_t *fits = json_object_get(json_object_get(outcome->task, "calibration"), "fits");
    const char *dataset = NULL;
    for (size_t i = 0; i < json_array_size(fits); i++)
        if (cal_equal(cal_json_string_at(json_array_get(fits, i), "dataset"), path))
            dataset = cal_json_string_at(json_array_get(fits, i), "dataset_id");
    return fail_damaged(api, path, dataset, "upload", err);
}

cal_status cal_repair_finish(cal_api *api, const cal_outcome *outcome, cal_error *err)
{
    if (outcome->found_damage)
        return fail_if_replayed(api, outcome, err);
    const json_t *repair = json_object_get(outcome->task, "repairs");
    const char *path = cal_json_string_at(repair, "path");
    if (outcome->error.status != CAL_OK) {
        *err = outcome->error;
        CAL_AUTO char *file =
            repair ? name_file(api, path, cal_id_of(repair), cal_json_string_at(repair, "role"))
                   : NULL;
        if (file)
            cal_error_set(err, err->status, err->code,
                          "%s is damaged or lost, and making it again failed: %s", file,
                          err->detail);
        return err->status;
    }
    const derivation *row = derivation_of(repair);
    json_t *owner = row ? cal_record_find(api->store, row->type, cal_id_of(repair)) : NULL;
    return !owner || row->keep(api, owner, outcome)
               ? CAL_OK
               : fail_damaged(api, path, cal_id_of(repair), row->role, err);
}

bool cal_call_verifies_first(cal_api *api, cal_call *call, const char *owner,
                             const char *const *roles)
{
    json_auto_t *paths = json_array();
    for (; *roles; roles++) {
        const char *path = cal_file_find(api->store, owner, *roles).path;
        if (path && cal_file_condition(api->store, path) != CAL_SOUND)
            json_array_append_new(paths, json_string(path));
    }
    if (json_array_size(paths))
        call->task = json_pack("{s:s, s:O}", "kind", "verify", "files", paths);
    return call->task;
}

cal_status cal_repair_advance(cal_api *api, const char *digest, const cal_outcome *outcome,
                              json_t **task, cal_error *err)
{
    if (outcome)
        CAL_TRY(cal_repair_finish(api, outcome, err));
    const char *path = cal_file_find_by_digest(api->store, digest).path;
    if (!path || cal_file_condition(api->store, path) == CAL_SOUND)
        return CAL_OK;
    *task = cal_store_own(api->store, json_pack("{s:s, s:[s]}", "kind", "verify", "files", path));
    return cal_repair_first(api, task, err);
}

const char *cal_repair_remedy(const json_t *owners)
{
    const char *remedy = NULL;
    for (size_t i = 0; i < json_array_size(owners); i++) {
        const json_t *owner = json_array_get(owners, i);
        const derivation *row = derivation_of(owner);
        if (!row || (row->task == fit_again && !cal_integer_at(owner, "has_dataset")))
            remedy = remedy ? remedy : remedy_for(cal_json_string_at(owner, "role"));
        else if (row->task != sum_again) /* a new total is of no use to the file's other owners */
            return NULL;
    }
    return remedy;
}
