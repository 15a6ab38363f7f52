#include "engine/base/error.h"

#include "engine/base/json.h"

#include <errno.h>
#include <stdarg.h>
#include <stdio.h>
#include <string.h>

void cal_error_set(cal_error *err, cal_status status, const char *code, const char *format, ...)
{
    cal_error fresh = {.status = status};
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(fresh.detail, sizeof fresh.detail, format, arguments);
    va_end(arguments);
    snprintf(fresh.code, sizeof fresh.code, "%s", code);
    *err = fresh;
}

cal_status cal_fail_errno(cal_error *err, const char *format, ...)
{
    int number = errno;
    char action[1024];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(action, sizeof action, format, arguments);
    va_end(arguments);

    char buffer[128];
    const char *cause = strerror_r(number, buffer, sizeof buffer);
    if (number == ENOSPC || number == EDQUOT)
        return cal_fail(err, CAL_NO_SPACE, "disk_full", "%s: %s; make room and try again", action,
                        cause);
    if (number == ENOMEM)
        return cal_fail(err, CAL_NO_MEMORY, "out_of_memory", "%s: %s", action, cause);
    return cal_fail(err, CAL_IO, "io_error", "%s: %s", action, cause);
}

json_t *cal_error_to_json(const cal_error *err)
{
    return json_pack("{s:i, s:o, s:o}", "class", (int)err->status, "code", cal_json_text(err->code),
                     "detail", cal_json_text(err->detail));
}

cal_status cal_error_from_json(const json_t *json, cal_error *err)
{
    json_int_t status = json_integer_value(json_object_get(json, "class"));
    const char *code = cal_json_string_at(json, "code");
    const char *detail = cal_json_string_at(json, "detail");
    if (status <= CAL_OK || status > CAL_INTERNAL || !code || !detail)
        return cal_fail(err, CAL_INTERNAL, "internal_error", "a worker sent an unreadable error");
    return cal_fail(err, (cal_status)status, code, "%s", detail);
}
