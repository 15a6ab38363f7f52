#include "engine/data/formats/patterns.h"

#include "engine/base/json.h"
#include "engine/base/memory.h"
#include "engine/data/formats/paths.h"

#include <fnmatch.h>
#include <string.h>

enum { MOST_WRITTEN = 4 };

static bool matches(const char *pattern, const char *path, int flags)
{
    if (*pattern == '/')
        return fnmatch(pattern + 1, path, flags) == 0;
    for (const char *at = path; at; at = strchr(at, '/') ? strchr(at, '/') + 1 : NULL)
        if (fnmatch(pattern, at, flags) == 0)
            return true;
    return false;
}

bool cal_file_patterns_match(cal_file_patterns *patterns, const char *path, bool *insisted)
{
    size_t count = path ? json_array_size(patterns->list) : 0;
    if (count > 0 && !patterns->used)
        patterns->used = cal_alloc(count, sizeof *patterns->used);
    bool any_chooses = false, chosen = false, left_out = false;
    for (size_t i = 0; i < count; i++) {
        const char *text = json_string_value(json_array_get(patterns->list, i));
        bool negated = *text == '!', at_top = text[negated] == '/';
        any_chooses |= !negated;
        CAL_AUTO char *clean = cal_path_resolve(NULL, text + negated + at_top);
        CAL_AUTO char *pattern = cal_format("%s%s", at_top ? "/" : "", clean ? clean : "");
        if (!matches(pattern, path, FNM_LEADING_DIR))
            continue;
        patterns->used[i] = true;
        *(negated ? &left_out : &chosen) = true;
        *insisted |= !negated && matches(pattern, path, 0);
    }
    return !left_out && (chosen || !any_chooses);
}

cal_status cal_file_patterns_check(const cal_file_patterns *patterns, cal_error *err)
{
    for (size_t i = 0; i < json_array_size(patterns->list); i++) {
        const char *text = json_string_value(json_array_get(patterns->list, i));
        if (*text != '!' && (!patterns->used || !patterns->used[i]))
            return cal_fail(err, CAL_INVALID, "no_such_file",
                            "files has '%.200s', which matches no file in the data set; give a "
                            "folder or file of its archive, or a pattern such as *.jpg",
                            text);
    }
    return CAL_OK;
}

void cal_file_patterns_clear(cal_file_patterns *patterns)
{
    free(patterns->used);
}

void cal_path_list_clear(cal_path_list *list)
{
    free(list->items);
}

static size_t count_matches(const char *pattern, const cal_path_list *paths, size_t most)
{
    size_t count = 0;
    for (size_t i = 0; i < paths->count && count < most; i++)
        count += paths->items[i] && matches(pattern, paths->items[i], FNM_LEADING_DIR);
    return count;
}

typedef struct {
    const cal_path_list *left, *others;
    char *best;
    size_t matched;
} search;

/* Takes over the pattern. The earlier of two equally good ones stays. */
static void consider(search *s, char *pattern)
{
    size_t matched =
        count_matches(pattern, s->others, 1) ? 0 : count_matches(pattern, s->left, SIZE_MAX);
    if (matched > s->matched) {
        free(s->best);
        s->best = pattern;
        s->matched = matched;
    } else {
        free(pattern);
    }
}

/* The pattern made of the path's parts that matches most of `left` and none of `others`, or NULL.
 */
static char *pattern_like(const char *original, const cal_path_list *left,
                          const cal_path_list *others)
{
    CAL_AUTO char *path = cal_strdup(original);
    for (char *special = path; (special = strpbrk(special, "*[\\!"));)
        *special = '?';
    const char *base = cal_path_base(path), *extension = cal_path_extension(path);
    cal_path_word word = cal_path_last_word(path);
    CAL_AUTO char *worded = cal_format("*%.*s*%s", word.length, word.text, extension);
    CAL_AUTO char *typed = cal_format("*%s", extension);
    CAL_AUTO char *numbered = cal_format("*[0-9]%s", extension);
    const char *const names[] = {"*", typed, worded, numbered, base};
    search s = {left, others, NULL, 0};
    CAL_EACH (name, names, CAL_COUNT(names)) {
        consider(&s, cal_strdup(*name));
        for (const char *start = path, *end; start < base; start = end + 1) {
            end = strchr(start, '/');
            consider(&s, cal_format("%.*s/%s", (int)(end - start), start, *name));
            consider(&s, cal_format("/%.*s/%s", (int)(end - path), path, *name));
        }
    }
    consider(&s, cal_format("/%s", path));
    return s.best;
}

/* Appends patterns, each after `prefix`. Returns whether they match all of `paths`. */
static bool cover(const cal_path_list *paths, const cal_path_list *others, const char *prefix,
                  json_t *out)
{
    CAL_SCOPED(cal_path_list) left = {0};
    CAL_EACH (path, paths->items, paths->count)
        if (*path)
            CAL_PUSH(left.items, left.count, *path);
    for (int written = 0; left.count > 0 && written < MOST_WRITTEN; written++) {
        CAL_AUTO char *pattern = pattern_like(left.items[0], &left, others);
        if (!pattern)
            return false;
        json_array_append_new(out, cal_json_format("%s%s", prefix, pattern));
        size_t kept = 0;
        CAL_EACH (path, left.items, left.count)
            if (!matches(pattern, *path, FNM_LEADING_DIR))
                left.items[kept++] = *path;
        left.count = kept;
    }
    return left.count == 0;
}

static char *option_text(json_t *patterns)
{
    json_auto_t *option = json_pack("{s:O}", "files", patterns);
    char *text = json_dumps(option, 0);
    return text ? text : cal_strdup("files");
}

char *cal_files_option_choosing(const cal_path_list *wanted, const cal_path_list *others)
{
    json_auto_t *chosen = json_array();
    json_auto_t *all_but = json_pack("[s]", "*");
    bool whole = cover(wanted, others, "", chosen);
    bool negated = (!whole || json_array_size(chosen) > 2) && cover(others, wanted, "!", all_but) &&
                   (!whole || json_array_size(all_but) < json_array_size(chosen));
    return option_text(negated ? all_but : chosen);
}

char *cal_files_option_without(const json_t *given, const cal_path_list *unwanted,
                               const cal_path_list *others)
{
    json_auto_t *patterns = given ? json_deep_copy(given) : json_array();
    cover(unwanted, others, "!", patterns);
    return option_text(patterns);
}
