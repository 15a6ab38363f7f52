#include "engine/data/text/regex.h"

#include "engine/base/json.h"
#include "engine/data/text/characters.h"
#include "engine/data/text/steps.h"

#include <oniguruma.h>
#include <pthread.h>
#include <string.h>

/* These bound what a pattern that backtracks without end costs for one match. */
enum { MOST_RETRIES = 100000000, MOST_STACK_ENTRIES = 1 << 22 };

struct cal_regex {
    OnigRegex code;
};

static void start_library(void)
{
    onig_initialize((OnigEncoding[]){ONIG_ENCODING_UTF8}, 1);
    onig_set_retry_limit_in_search(MOST_RETRIES);
    onig_set_match_stack_limit_size(MOST_STACK_ENTRIES);
}

static cal_status compile(const char *text, OnigSyntaxType *syntax, cal_regex **out, cal_error *err)
{
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, start_library);
    const OnigUChar *start = (const OnigUChar *)text;
    OnigRegex code = NULL;
    if (onig_new(&code, start, start + strlen(text), ONIG_OPTION_NONE, ONIG_ENCODING_UTF8, syntax,
                 &(OnigErrorInfo){0}) != ONIG_NORMAL)
        return cal_tokenizer_unsupported("pattern", text, err);
    *out = cal_alloc(1, sizeof **out);
    (*out)->code = code;
    return CAL_OK;
}

cal_status cal_regex_compile(const char *regex, cal_regex **out, cal_error *err)
{
    return compile(regex, ONIG_SYNTAX_ONIGURUMA, out, err);
}

cal_status cal_regex_literal(const char *text, cal_regex **out, cal_error *err)
{
    return *text ? compile(text, ONIG_SYNTAX_ASIS, out, err)
                 : cal_tokenizer_invalid("pattern", err);
}

cal_status cal_regex_read(const json_t *json, cal_regex **out, cal_error *err)
{
    const char *literal = cal_json_string_at(json, "String");
    const char *regex = cal_json_string_at(json, "Regex");
    return regex ? cal_regex_compile(regex, out, err)
                 : cal_regex_literal(literal ? literal : "", out, err);
}

void cal_regex_free(cal_regex *pattern)
{
    if (pattern)
        onig_free(pattern->code);
    free(pattern);
}

static cal_status scan(const cal_regex *pattern, OnigRegion *match, cal_span text,
                       cal_match_visit each, void *user, cal_error *err)
{
    const OnigUChar *first = (const OnigUChar *)text.bytes, *last = first + text.size_bytes;
    size_t done = 0;
    bool any = false;
    for (size_t from = 0;;) {
        int result =
            onig_search(pattern->code, first, last, first + from, last, match, ONIG_OPTION_NONE);
        if (result == ONIG_MISMATCH)
            break;
        if (result < 0)
            return cal_fail(err, CAL_TOO_LARGE, "text_too_large",
                            "a pattern of tokenizer.json needs more steps or memory for this text "
                            "than the limit allows; shorten its longest runs of like characters");
        size_t start = CAL_MAX((size_t)match->beg[0], done), end = (size_t)match->end[0];
        /* An empty match does not count where the one before it ended. */
        if (any && end <= done) {
            if (from == text.size_bytes)
                break;
            cal_character_next(text, &from);
            continue;
        }
        if (start > done)
            CAL_TRY(each(user, done, start, false, err));
        CAL_TRY(each(user, start, end, true, err));
        from = done = end;
        any = true;
    }
    return done < text.size_bytes ? each(user, done, text.size_bytes, false, err) : CAL_OK;
}

cal_status cal_regex_scan(const cal_regex *pattern, cal_span text, cal_match_visit each, void *user,
                          cal_error *err)
{
    if (text.size_bytes == 0)
        return CAL_OK;
    OnigRegion match = {0};
    cal_status status = scan(pattern, &match, text, each, user, err);
    onig_region_free(&match, 0);
    return status;
}
