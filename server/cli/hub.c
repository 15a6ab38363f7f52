#include "server/cli/hub.h"

#include "engine/base/text.h"
#include "engine/data/formats/companions.h"
#include "engine/data/formats/paths.h"
#include "server/cli/external_data.h"
#include "server/cli/hub_cache.h"
#include "server/cli/model_names.h"
#include "server/cli/model_settings.h"

#include <ctype.h>
#include <string.h>

static const char prefix[] = "hf:";

typedef struct {
    cal_hub_revision revision;
    cal_name_list listed;
    cal_name_list *fetched;
} repository;

static void repository_clear(repository *self)
{
    cal_hub_revision_clear(&self->revision);
    cal_name_list_clear(&self->listed);
}

bool cal_is_hub_name(const char *argument)
{
    return strncmp(argument, prefix, strlen(prefix)) == 0;
}

/* "--" would be ambiguous in the name of its folder in the cache. */
static bool is_repository_name(const char *name)
{
    const char *slash = strchr(name, '/');
    for (const char *at = name; *at; at++)
        if (!isalnum((unsigned char)*at) && !strchr("._-", *at) && at != slash)
            return false;
    return slash && slash != name && slash[1] && *name != '.' && slash[1] != '.' &&
           !strstr(name, "--") && !strstr(name, "..");
}

/* Passes over a name that the repository does not have. */
static cal_status fetch(repository *self, const char *name, cal_error *err)
{
    if (!json_object_get(self->revision.files, name) || cal_name_list_has(self->fetched, name))
        return CAL_OK;
    cal_name_list_add(self->fetched, name);
    return cal_hub_revision_fetch(&self->revision, name, err);
}

static cal_status fetch_model(repository *self, const char *name, cal_error *err)
{
    CAL_SCOPED(cal_name_list) locations = {0};
    CAL_AUTO char *path = cal_format("%s/%s", self->revision.snapshot, name);
    CAL_TRY(fetch(self, name, err));
    CAL_TRY(cal_external_data_list(path, &locations, err));
    CAL_EACH (location, locations.items, locations.count) {
        CAL_AUTO char *data = cal_path_resolve(name, *location);
        CAL_TRY(fetch(self, data, err));
    }
    for (int length = (int)strlen(name); length >= 0; length--)
        for (const char *const *file = cal_companion_names;
             *file && (length == 0 || name[length - 1] == '/'); file++) {
            CAL_AUTO char *companion = cal_format("%.*s%s", length, name, *file);
            CAL_TRY(fetch(self, companion, err));
        }
    return CAL_OK;
}

/* The external data of models that were not fetched is told by its name, as model_q4.onnx_data. */
static cal_status fetch_others(repository *self, cal_error *err)
{
    json_auto_t *modules = NULL;
    CAL_TRY(fetch(self, "modules.json", err));
    CAL_TRY(cal_model_settings_read(self->revision.snapshot, "modules.json", &modules, err));
    CAL_EACH (name, self->listed.items, self->listed.count)
        if (!cal_is_model_name(*name) && !strstr(*name, ".onnx_data") &&
            !strstr(*name, ".onnx.data") && !cal_is_spare_checkpoint(*name, &self->listed, modules))
            CAL_TRY(fetch(self, *name, err));
    return CAL_OK;
}

cal_status cal_hub_fetch(const char *argument, const char *file_name, bool whole_folder,
                         char **folder, cal_name_list *names, cal_error *err)
{
    const char *at = strchr(argument, '@'), *start = argument + strlen(prefix);
    CAL_AUTO char *name = cal_format("%.*s", (int)strcspn(start, "@"), start);
    if (!is_repository_name(name))
        return cal_fail(err, CAL_INVALID, "usage",
                        "'%s' is not hf:OWNER/NAME or hf:OWNER/NAME@REVISION", argument);
    CAL_SCOPED(repository) self = {.fetched = names};
    CAL_TRY(cal_hub_revision_open(name, at ? at + 1 : NULL, &self.revision, err));
    *folder = cal_strdup(self.revision.snapshot);
    json_t *files = self.revision.files;
    for (void *file = json_object_iter(files); file; file = json_object_iter_next(files, file))
        cal_name_list_add(&self.listed, json_object_iter_key(file));
    if (!cal_count_models(&self.listed)) {
        CAL_TRY(fetch(&self, "config.json", err));
        return cal_fail_without_onnx(*folder, name, err);
    }
    const char *picked = NULL;
    if (file_name || !whole_folder)
        CAL_TRY(cal_pick_model(&self.listed, file_name, argument, &picked, err));
    CAL_EACH (file, self.listed.items, self.listed.count)
        if (picked ? *file == picked
                   : cal_is_model_name(*file) && !cal_is_variant(*file, &self.listed))
            CAL_TRY(fetch_model(&self, *file, err));
    return whole_folder ? fetch_others(&self, err) : CAL_OK;
}
