#include "server/cli/model_folder.h"

#include "engine/base/text.h"
#include "engine/data/formats/companions.h"
#include "engine/data/formats/paths.h"
#include "server/cli/external_data.h"
#include "server/cli/model_names.h"
#include "server/cli/model_settings.h"

#include <string.h>

/* The first two are objects that serve as sets. */
typedef struct {
    json_t *external_data;
    json_t *data_folders; /* right below the top, with their slash */
    json_t *modules;
} survey;

static void survey_clear(survey *seen)
{
    json_decref(seen->external_data);
    json_decref(seen->data_folders);
    json_decref(seen->modules);
}

/* "a/" for "a/b/c", and "" for a file at the top. The caller frees it. */
static char *top_folder_of(const char *name)
{
    const char *slash = strchr(name, '/');
    return cal_format("%.*s", slash ? (int)(slash + 1 - name) : 0, name);
}

/* DATA may be the model's own folder, or name its tokenizer, and those files stay. */
static bool is_data(const cal_model_source *source, const survey *seen, const char *name)
{
    CAL_AUTO char *path = cal_format("%s/%s", source->path, name);
    return cal_is_input(path) && !cal_is_companion(name) &&
           !cal_is_loader_file(name, &source->names, seen->modules);
}

static cal_status note_external_data(const cal_model_source *source, const char *model,
                                     survey *seen, cal_error *err)
{
    CAL_AUTO char *path = cal_format("%s/%s", source->path, model);
    CAL_SCOPED(cal_name_list) locations = {0};
    CAL_TRY(cal_external_data_list(path, &locations, err));
    CAL_EACH (location, locations.items, locations.count) {
        CAL_AUTO char *name = cal_path_resolve(model, *location);
        json_object_set_new_nocheck(seen->external_data, name, json_true());
    }
    return CAL_OK;
}

/* A folder with some of DATA and no model is taken to hold more of the same, such as labels. */
static cal_status look_around(const cal_model_source *source, survey *seen, cal_error *err)
{
    const cal_name_list *names = &source->names;
    CAL_EACH (name, names->items, names->count) {
        CAL_AUTO char *folder = top_folder_of(*name);
        if (*folder && is_data(source, seen, *name))
            json_object_set_new_nocheck(seen->data_folders, folder, json_true());
    }
    CAL_EACH (name, names->items, names->count) {
        if (!cal_is_model_name(*name))
            continue;
        CAL_AUTO char *folder = top_folder_of(*name);
        json_object_del(seen->data_folders, folder);
        CAL_TRY(note_external_data(source, *name, seen, err));
    }
    return CAL_OK;
}

/* NULL for a file that goes into no list. */
static cal_name_list *list_for(const cal_model_source *source, const survey *seen,
                               const char *picked, const char *name, cal_model_folder *out)
{
    CAL_AUTO char *folder = top_folder_of(name);
    if (cal_is_model_name(name) && picked)
        return name == picked ? &out->models : NULL;
    if (cal_is_model_name(name))
        return cal_is_variant(name, &source->names) ? &out->variants : &out->models;
    if (json_object_get(seen->external_data, name))
        return NULL;
    if (json_object_get(seen->data_folders, folder) || is_data(source, seen, name))
        return &out->data;
    return cal_is_spare_checkpoint(name, &source->names, seen->modules) ? &out->checkpoints
                                                                        : &out->others;
}

cal_status cal_model_folder_sort(const cal_model_source *source, const char *file_name,
                                 cal_model_folder *out, cal_error *err)
{
    const char *picked = NULL;
    CAL_SCOPED(survey) seen = {.external_data = json_object(), .data_folders = json_object()};
    if (file_name)
        CAL_TRY(cal_pick_model(&source->names, file_name, source->argument, &picked, err));
    CAL_TRY(cal_model_settings_read(source->path, "modules.json", &seen.modules, err));
    CAL_TRY(look_around(source, &seen, err));
    CAL_EACH (name, source->names.items, source->names.count) {
        cal_name_list *list = list_for(source, &seen, picked, *name, out);
        if (list)
            cal_name_list_add(list, *name);
    }
    CAL_EACH (name, source->names.items, source->names.count) {
        CAL_AUTO char *path = cal_format("%s/%s", source->path, *name);
        cal_record_input(path);
    }
    return CAL_OK;
}

void cal_model_folder_clear(cal_model_folder *folder)
{
    cal_name_list_clear(&folder->models);
    cal_name_list_clear(&folder->variants);
    cal_name_list_clear(&folder->others);
    cal_name_list_clear(&folder->checkpoints);
    cal_name_list_clear(&folder->data);
}
