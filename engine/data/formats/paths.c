#include "engine/data/formats/paths.h"

#include "engine/base/memory.h"
#include "engine/base/text.h"

#include <ctype.h>
#include <string.h>
#include <strings.h>

char *cal_path_resolve(const char *from, const char *path)
{
    if (path[0] == '/' || path[0] == '\\')
        return NULL;
    int folder_length = from ? (int)(cal_path_base(from) - from) : 0;
    CAL_AUTO char *whole = cal_format("%.*s%s", folder_length, from ? from : "", path);
    CAL_AUTO char *clean = cal_alloc(strlen(whole) + 1, 1);
    char *end = clean, *rest = NULL;
    for (char *part = strtok_r(whole, "/\\", &rest); part; part = strtok_r(NULL, "/\\", &rest)) {
        if (cal_equal(part, "..")) {
            if (end == clean)
                return NULL;
            char *slash = strrchr(clean, '/');
            end = slash ? slash : clean;
            *end = '\0';
        } else if (!cal_equal(part, ".")) {
            if (end != clean)
                *end++ = '/';
            end = stpcpy(end, part);
        }
    }
    return CAL_TAKE(clean);
}

const char *cal_path_base(const char *path)
{
    const char *slash = strrchr(path, '/');
    return slash ? slash + 1 : path;
}

const char *cal_path_extension(const char *path)
{
    const char *dot = strrchr(cal_path_base(path), '.');
    return dot ? dot : path + strlen(path);
}

cal_path_word cal_path_last_word(const char *path)
{
    const char *base = cal_path_base(path), *end = cal_path_extension(path);
    while (end > base && !isalpha((uint8_t)end[-1]))
        end--;
    const char *start = end;
    while (start > base && isalpha((uint8_t)start[-1]))
        start--;
    return (cal_path_word){start, (int)(end - start)};
}

bool cal_path_has_extension(const char *path, const char *const *extensions)
{
    const char *dot = strrchr(cal_path_base(path), '.');
    for (; dot && *extensions; extensions++)
        if (strcasecmp(dot + 1, *extensions) == 0)
            return true;
    return false;
}

bool cal_path_ends_with(const char *path, const char *end)
{
    size_t length = strlen(path), end_length = strlen(end);
    return length >= end_length && cal_equal(path + length - end_length, end) &&
           (length == end_length || path[length - end_length - 1] == '/');
}

bool cal_path_is_litter(const char *path)
{
    CAL_AUTO char *copy = cal_strdup(path);
    char *rest = NULL;
    for (char *part = strtok_r(copy, "/", &rest); part; part = strtok_r(NULL, "/", &rest))
        if (strncmp(part, "._", 2) == 0 ||
            cal_is_one_of(part, CAL_NAMES("__MACOSX", ".DS_Store", "Thumbs.db", "desktop.ini",
                                          ".git", ".ipynb_checkpoints")))
            return true;
    return false;
}

static size_t digits_at(const char *text)
{
    return strspn(text, "0123456789");
}

bool cal_paths_differ_only_in_digits(const char *a, const char *b)
{
    for (;; a++, b++) {
        a += digits_at(a);
        b += digits_at(b);
        if (*a != *b || !*a)
            return *a == *b;
    }
}

int cal_path_compare(const char *a, const char *b)
{
    const char *left = a, *right = b;
    while (*left && *right) {
        if (!digits_at(left) || !digits_at(right)) {
            if (*left != *right)
                break;
            left++, right++;
            continue;
        }
        left += strspn(left, "0");
        right += strspn(right, "0");
        size_t length = digits_at(left), other_length = digits_at(right);
        if (length != other_length)
            return length < other_length ? -1 : 1;
        int order = strncmp(left, right, length);
        if (order != 0)
            return order;
        left += length, right += length;
    }
    return *left != *right ? (unsigned char)*left - (unsigned char)*right : strcmp(a, b);
}
