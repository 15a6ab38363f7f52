#include "engine/base/json.h"

#include "engine/base/file.h"
#include "engine/base/memory.h"

#include <math.h>
#include <stdarg.h>
#include <stdio.h>
#include <string.h>
#include <utf8proc.h>

json_t *cal_json_text(const char *text)
{
    if (!text)
        return json_null();
    json_t *string = json_string(text);
    if (string)
        return string;
    CAL_AUTO char *clean = cal_alloc(strlen(text) + 1, 3);
    for (char *end = clean; *text;) {
        int32_t code;
        ssize_t length = utf8proc_iterate((const uint8_t *)text, (ssize_t)strnlen(text, 4), &code);
        end = length > 0 ? mempcpy(end, text, (size_t)length) : stpcpy(end, "\ufffd");
        text += CAL_MAX(length, 1);
    }
    string = json_string(clean);
    return string ? string : json_null();
}

__attribute__((format(printf, 1, 0))) static json_t *format_list(const char *format,
                                                                 va_list arguments)
{
    char *text = NULL;
    if (vasprintf(&text, format, arguments) < 0)
        return json_null();
    json_t *string = cal_json_text(text);
    free(text);
    return string;
}

json_t *cal_json_format(const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    json_t *string = format_list(format, arguments);
    va_end(arguments);
    return string;
}

json_t *cal_json_number(double value)
{
    return isfinite(value) ? json_real(value) : json_null();
}

const char *cal_json_string_at(const json_t *object, const char *key)
{
    return json_string_value(json_object_get(object, key));
}

void cal_warn(json_t *warnings, const char *code, const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    json_t *detail = format_list(format, arguments);
    va_end(arguments);
    json_array_append_new(warnings, json_pack("{s:s, s:o}", "code", code, "detail", detail));
}

static bool nests_deeper(const char *text, size_t size_bytes, int max_depth)
{
    int depth = 0;
    bool in_string = false;
    for (size_t i = 0; i < size_bytes; i++) {
        if (text[i] == '"')
            in_string = !in_string;
        else if (in_string)
            i += text[i] == '\\';
        else if (text[i] == '[' || text[i] == '{')
            depth++;
        else if ((text[i] == ']' || text[i] == '}') && depth > 0)
            depth--;
        if (depth > max_depth)
            return true;
    }
    return false;
}

cal_status cal_json_parse(const char *text, size_t size_bytes, int max_depth, const char *what,
                          json_t **out, cal_error *err)
{
    if (size_bytes >= 3 && memcmp(text, "\xef\xbb\xbf", 3) == 0) {
        text += 3;
        size_bytes -= 3;
    }
    if (size_bytes >= 2 && (memcmp(text, "\xff\xfe", 2) == 0 || memcmp(text, "\xfe\xff", 2) == 0))
        return cal_fail(err, CAL_MALFORMED, "invalid_json", "%s is UTF-16; save it as UTF-8", what);
    if (nests_deeper(text, size_bytes, max_depth))
        return cal_fail(err, CAL_TOO_LARGE, "json_too_deep",
                        "%s nests more than %d levels deep, which is the limit", what, max_depth);
    json_error_t fault;
    json_t *json = json_loadb(size_bytes ? text : "", size_bytes,
                              JSON_REJECT_DUPLICATES | JSON_DECODE_ANY, &fault);
    if (!json)
        return cal_fail(err, CAL_MALFORMED, "invalid_json",
                        "%s is not valid JSON: %s (line %d, column %d)", what, fault.text,
                        fault.line, fault.column);
    *out = json;
    return CAL_OK;
}

/* Writes a number of `length` characters to `out`, with 15 digits if those read back the same. */
static char *put_number(char *out, const char *number, size_t length)
{
    char brief[32];
    if (length > 17 && memchr(number, '.', length)) {
        double value = strtod(number, NULL);
        int size = snprintf(brief, sizeof brief, "%.15g", value);
        if (strpbrk(brief, ".e") && strtod(brief, NULL) == value && (size_t)size < length)
            return mempcpy(out, brief, (size_t)size);
    }
    return (char *)memmove(out, number, length) + length;
}

char *cal_json_dump(const json_t *json)
{
    char *text = json_dumps(json, JSON_COMPACT | JSON_ENCODE_ANY), *out = text;
    if (!text)
        return NULL;
    bool in_string = false;
    for (const char *at = text; *at;) {
        size_t length = !in_string && *at >= '0' && *at <= '9' ? strspn(at, "0123456789.e+-") : 0;
        /* Only a run of zeros or nines can be the trace of a short decimal. */
        if (length && (memmem(at, length, "00000", 5) || memmem(at, length, "99999", 5))) {
            out = put_number(out, at, length);
        } else {
            length = CAL_MAX(length, in_string && *at == '\\' ? 2U : 1U);
            in_string ^= *at == '"';
            out = (char *)memmove(out, at, length) + length;
        }
        at += length;
    }
    *out = 0;
    return text;
}

cal_status cal_json_load(const char *path, json_t **out, cal_error *err)
{
    CAL_SCOPED(cal_mapping) file = {0};
    CAL_TRY(cal_mapping_open(path, &file, err));
    return cal_json_parse((const char *)file.bytes, file.size_bytes, JSON_PARSER_MAX_DEPTH, path,
                          out, err);
}

cal_status cal_json_save(const json_t *json, const char *path, cal_error *err)
{
    CAL_AUTO char *text = cal_json_dump(json);
    if (!text)
        return cal_fail(err, CAL_NO_MEMORY, "out_of_memory", "cannot hold the text of %s", path);
    return cal_file_write(path, text, strlen(text), err);
}
