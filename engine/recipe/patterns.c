#include "engine/recipe/patterns.h"

#define PCRE2_CODE_UNIT_WIDTH 8
#include <pcre2.h>

enum { MATCH_LIMIT = 1000000 };

struct cal_pattern {
    char *text;
    pcre2_code *code;
    pcre2_match_context *context;
    pcre2_match_data *match;
};

static cal_status refuse(const char *text, int fault, cal_error *err)
{
    PCRE2_UCHAR cause[160];
    pcre2_get_error_message(fault, cause, sizeof cause);
    return cal_fail(err, CAL_INVALID, "invalid_pattern",
                    "the scope's pattern '%.200s' is not a usable regular expression: %s", text,
                    (const char *)cause);
}

cal_pattern *cal_pattern_compile(const char *text, cal_error *err)
{
    int fault = 0;
    PCRE2_SIZE offset = 0;
    pcre2_code *code =
        pcre2_compile((PCRE2_SPTR)text, PCRE2_ZERO_TERMINATED,
                      PCRE2_ANCHORED | PCRE2_UTF | PCRE2_MATCH_INVALID_UTF, &fault, &offset, NULL);
    if (!code) {
        refuse(text, fault, err);
        return NULL;
    }
    cal_pattern *pattern = cal_alloc(1, sizeof *pattern);
    *pattern = (cal_pattern){cal_strdup(text), code, pcre2_match_context_create(NULL),
                             pcre2_match_data_create(1, NULL)};
    if (pattern->context)
        pcre2_set_match_limit(pattern->context, MATCH_LIMIT);
    return pattern;
}

void cal_pattern_free(cal_pattern *pattern)
{
    if (!pattern)
        return;
    pcre2_match_data_free(pattern->match);
    pcre2_match_context_free(pattern->context);
    pcre2_code_free(pattern->code);
    free(pattern->text);
    free(pattern);
}

cal_status cal_pattern_match(cal_pattern *pattern, const char *name, bool *matches, cal_error *err)
{
    int result = pcre2_match(pattern->code, (PCRE2_SPTR)name, PCRE2_ZERO_TERMINATED, 0, 0,
                             pattern->match, pattern->context);
    *matches = result >= 0;
    return *matches || result == PCRE2_ERROR_NOMATCH ? CAL_OK : refuse(pattern->text, result, err);
}
