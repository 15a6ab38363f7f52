#include "server/cli/arguments.h"

#include "engine/base/json.h"
#include "engine/base/limits.h"
#include "engine/base/memory.h"
#include "engine/base/text.h"
#include "server/cli/local_files.h"

#include <getopt.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

enum { FIRST_FLAG = 256 };

static cal_status fail_usage(const char *command, const char *mistake, cal_error *err)
{
    return cal_fail(err, CAL_INVALID, "usage", "%s; see `calibd %s --help`", mistake, command);
}

cal_status cal_arguments_parse(int argc, char **argv, const cal_flag *flags, size_t flag_count,
                               cal_arguments *out, cal_error *err)
{
    CAL_AUTO struct option *options = cal_alloc(flag_count + 2, sizeof *options);
    const char **output = NULL;
    for (size_t i = 0; i < flag_count; i++) {
        options[i] =
            (struct option){flags[i].name, flags[i].value ? required_argument : no_argument, NULL,
                            FIRST_FLAG + (int)i};
        output = cal_equal(flags[i].name, "output") ? flags[i].value : output;
    }
    options[flag_count] = (struct option){"help", no_argument, NULL, 'h'};

    *out = (cal_arguments){0};
    for (int found;
         (found = getopt_long(argc, argv, output ? ":ho:" : ":h", options, NULL)) != -1;) {
        if (found >= FIRST_FLAG && flags[found - FIRST_FLAG].value) {
            *flags[found - FIRST_FLAG].value = optarg;
        } else if (found >= FIRST_FLAG) {
            *flags[found - FIRST_FLAG].given = true;
        } else if (found == 'o' && output) {
            *output = optarg;
        } else if (found == 'h') {
            out->wants_help = true;
            return CAL_OK;
        } else {
            CAL_AUTO char *mistake = cal_format(
                "'%s' %s", argv[optind - 1], found == ':' ? "needs a value" : "is not an option");
            return fail_usage(argv[0], mistake, err);
        }
    }
    out->paths = argv + optind;
    out->path_count = (size_t)(argc - optind);
    if (out->path_count == 0)
        return fail_usage(argv[0], "MODEL is missing", err);
    if (output && (!*output || !**output))
        return fail_usage(argv[0], "-o OUT is missing", err);
    return CAL_OK;
}

cal_status cal_read_text(const char *path, char **out, cal_error *err)
{
    FILE *file = fopen(path, "re");
    if (!file)
        return cal_fail_errno(err, "cannot read '%s'", path);
    cal_record_input(path);
    size_t capacity = 0;
    cal_status status = CAL_OK;
    if (getdelim(out, &capacity, '\0', file) < 0)
        status = ferror(file) ? cal_fail_errno(err, "cannot read '%s'", path)
                              : cal_fail(err, CAL_MALFORMED, "usage", "'%s' is empty", path);
    fclose(file);
    return status;
}

cal_status cal_json_argument(const char *flag, const char *value, json_t **out, cal_error *err)
{
    const char *text = value ? value : "{}";
    CAL_AUTO char *contents = NULL;
    if (text[0] == '@') {
        CAL_TRY(cal_read_text(text + 1, &contents, err));
        text = contents ? contents : "";
    } else if (text[0] != '{' && access(text, R_OK) == 0) {
        return cal_fail(err, CAL_INVALID, "usage", "%s takes JSON; to read that file, write @%s",
                        flag, text);
    }
    CAL_TRY(cal_json_parse(text, strlen(text), CAL_DEFAULT_LIMITS.json_depth, flag, out, err));
    if (json_is_object(*out))
        return CAL_OK;
    json_decref(CAL_TAKE(*out));
    return cal_fail(err, CAL_MALFORMED, "invalid_json", "%s must be a JSON object", flag);
}
