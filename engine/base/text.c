#include "engine/base/text.h"

#include "engine/base/memory.h"

#include <ctype.h>
#include <string.h>

enum { LONGEST_COMPARED = 255 };

bool cal_equal(const char *a, const char *b)
{
    return a && b && strcmp(a, b) == 0;
}

int cal_name_index(const char *name, const char *const *names)
{
    for (int i = 0; names[i]; i++)
        if (cal_equal(name, names[i]))
            return i;
    return -1;
}

bool cal_is_one_of(const char *name, const char *const *names)
{
    return cal_name_index(name, names) >= 0;
}

/* Levenshtein's distance, ignoring case. */
static size_t edit_distance(const char *a, const char *b)
{
    size_t a_length = strnlen(a, LONGEST_COMPARED), b_length = strnlen(b, LONGEST_COMPARED);
    size_t row[LONGEST_COMPARED + 1];
    for (size_t j = 0; j <= b_length; j++)
        row[j] = j;
    for (size_t i = 1; i <= a_length; i++) {
        size_t diagonal = row[0];
        row[0] = i;
        for (size_t j = 1; j <= b_length; j++) {
            bool differ = tolower((unsigned char)a[i - 1]) != tolower((unsigned char)b[j - 1]);
            size_t replace = diagonal + differ, shift = CAL_MIN(row[j], row[j - 1]) + 1;
            diagonal = row[j];
            row[j] = CAL_MIN(replace, shift);
        }
    }
    return row[b_length];
}

const char *cal_nearest_name(const char *name, const char *const *names)
{
    const char *nearest = NULL;
    size_t least = SIZE_MAX, length = strlen(name);
    for (; *names; names++) {
        size_t distance = edit_distance(name, *names);
        bool contains = length >= 3 && (strcasestr(*names, name) || strcasestr(name, *names));
        if (distance < least && (contains || distance <= CAL_MAX(length / 2, 2))) {
            least = distance;
            nearest = *names;
        }
    }
    return nearest;
}

char *cal_join_names(const char *const *names)
{
    size_t size_bytes = 1;
    for (size_t i = 0; names[i]; i++)
        size_bytes += strlen(names[i]) + 2;
    char *text = cal_alloc(size_bytes, 1), *end = text;
    for (size_t i = 0; names[i]; i++)
        end = stpcpy(stpcpy(end, i ? ", " : ""), names[i]);
    return text;
}
