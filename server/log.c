#include "server/log.h"

#include "engine/base/text.h"
#include "storage/records.h"

#include <stdarg.h>
#include <stdio.h>

static const char *const level_names[] = {"debug", "info", "warning", "error", "off", NULL};
static int least_level = CAL_INFO;

cal_status cal_log_set_level(const char *name, cal_error *err)
{
    int level = cal_name_index(name, level_names);
    if (level < 0)
        return cal_fail(err, CAL_INVALID, "usage",
                        "--log-level must be debug, info, warning, error or off, not '%s'", name);
    least_level = level;
    return CAL_OK;
}

void cal_log(cal_log_level level, const char *event, const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    json_auto_t *fields = json_vpack_ex(NULL, 0, format, arguments);
    va_end(arguments);
    if ((int)level < least_level)
        return;
    json_auto_t *entry = json_pack("{s:o, s:s, s:s}", "time", cal_timestamp(0), "level",
                                   level_names[level], "event", event);
    json_object_update(entry, fields);
    CAL_AUTO char *line =
        json_dumps(entry, JSON_COMPACT | JSON_ENSURE_ASCII | JSON_REAL_PRECISION(6));
    if (line)
        fprintf(stderr, "%s\n", line);
}
