/* `calibd fetch FOLDER [FILE_NAME]`, for the Python client: finds a model in a folder, or fetches
 * it for a name on the hub, and prints {folder, model} or {error}. */
#include "engine/base/json.h"
#include "server/cli/model_names.h"
#include "server/cli/model_source.h"
#include "server/commands.h"

int cal_fetch_command(int argc, char **argv)
{
    if (argc < 2)
        return CAL_EXIT_USAGE;
    CAL_SCOPED(cal_model_source) source = {0};
    const char *model = NULL;
    cal_error err;
    bool found = cal_model_source_open(argv[1], argv[2], false, &source, &err) == CAL_OK &&
                 cal_pick_model(&source.names, argv[2], argv[1], &model, &err) == CAL_OK;
    json_auto_t *answer = found ? json_pack("{so so}", "folder", cal_json_text(source.path),
                                            "model", cal_json_text(model))
                                : json_pack("{so}", "error", cal_error_to_json(&err));
    json_dumpf(answer, stdout, JSON_COMPACT);
    return found ? EXIT_SUCCESS : EXIT_FAILURE;
}
