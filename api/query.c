#include "api/query.h"

#include "api/routes.h"
#include "engine/base/text.h"

#include <ctype.h>
#include <errno.h>
#include <inttypes.h>
#include <math.h>
#include <stdio.h>
#include <string.h>

cal_status cal_query_check(const cal_call *call, cal_error *err)
{
    const char *const *known = call->route->query;
    const char *name;
    json_t *values;
    json_object_foreach (call->query, name, values) {
        if (call->route->is_public || (known && cal_is_one_of(name, known)))
            continue;
        const char *nearest = known ? cal_nearest_name(name, known) : NULL;
        CAL_AUTO char *all = known ? cal_join_names(known) : cal_strdup("none");
        CAL_AUTO char *remedy = nearest ? cal_format("did you mean '%s'?", nearest)
                                        : cal_format("this route takes: %s", all);
        return cal_fail(err, CAL_MALFORMED, "invalid_query", "unknown query parameter '%.80s'; %s",
                        name, remedy);
    }
    return CAL_OK;
}

const char *cal_query_text(const cal_call *call, const char *name)
{
    const json_t *values = json_object_get(call->query, name);
    return json_string_value(json_array_get(values, json_array_size(values) - 1));
}

static cal_status refuse(const char *name, const char *text, const char *expected, cal_error *err)
{
    return cal_fail(err, CAL_MALFORMED, "invalid_query", "?%s= must be %s, not '%.80s'", name,
                    expected, text);
}

cal_status cal_query_bool(const cal_call *call, const char *name, bool *out, cal_error *err)
{
    const char *text = cal_query_text(call, name);
    if (!text)
        return CAL_OK;
    bool yes = cal_is_one_of(text, CAL_NAMES("true", "True", "1"));
    if (!yes && !cal_is_one_of(text, CAL_NAMES("false", "False", "0")))
        return refuse(name, text, "true or false", err);
    *out = yes;
    return CAL_OK;
}

cal_status cal_query_integer(const cal_call *call, const char *name, int64_t least, int64_t most,
                             int64_t *out, cal_error *err)
{
    const char *text = cal_query_text(call, name);
    if (!text)
        return CAL_OK;
    char *end;
    errno = 0;
    int64_t number = strtoll(text, &end, 10);
    if (errno || end == text || *end || number < least || number > most) {
        CAL_AUTO char *expected =
            cal_format("a whole number from %" PRId64 " to %" PRId64, least, most);
        return refuse(name, text, expected, err);
    }
    *out = number;
    return CAL_OK;
}

cal_status cal_query_seconds(const cal_call *call, const char *name, double *out, cal_error *err)
{
    const char *text = cal_query_text(call, name);
    if (!text)
        return CAL_OK;
    char *end;
    double seconds = strtod(text, &end);
    if (end == text || *end || !isfinite(seconds) || seconds < 0)
        return refuse(name, text, "a number of seconds", err);
    *out = seconds;
    return CAL_OK;
}

json_t *cal_query_labels(const cal_call *call)
{
    json_t *labels = json_object();
    const json_t *values = json_object_get(call->query, "label");
    for (size_t i = 0; i < json_array_size(values); i++) {
        const char *text = json_string_value(json_array_get(values, i));
        size_t length = strcspn(text, "=");
        json_object_setn_new(labels, text, length,
                             text[length] ? json_string(text + length + 1) : json_null());
    }
    return labels;
}

static char *percent_encode(const char *text)
{
    char *encoded = cal_alloc(strlen(text) + 1, 3);
    char *end = encoded;
    for (const unsigned char *c = (const unsigned char *)text; *c; c++) {
        if (*c < 0x80 && (isalnum(*c) || strchr("-._~", *c)))
            *end++ = (char)*c;
        else
            end += snprintf(end, sizeof "%00", "%%%02X", *c);
    }
    return encoded;
}

json_t *cal_query_page_link(const cal_call *call, int64_t cursor)
{
    CAL_AUTO char *link = cal_format("%s?cursor=%" PRId64, call->path, cursor);
    const char *name;
    json_t *values;
    json_object_foreach (call->query, name, values) {
        for (size_t i = 0; i < json_array_size(values) && !cal_equal(name, "cursor"); i++) {
            CAL_AUTO char *value = percent_encode(json_string_value(json_array_get(values, i)));
            CAL_AUTO char *before = link;
            link = cal_format("%s&%s=%s", before, name, value);
        }
    }
    return json_string(link);
}
