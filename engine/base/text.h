/* Small string helpers. A list of names ends with NULL. */
#pragma once

#include <jansson.h>
#include <stdbool.h>

#define CAL_NAMES(...) ((const char *const[]){__VA_ARGS__, NULL})

bool cal_equal(const char *a, const char *b);                   /* false if either is NULL */
int cal_name_index(const char *name, const char *const *names); /* -1 when absent */
bool cal_is_one_of(const char *name, const char *const *names);

/* The name closest in spelling, or NULL when none is close. */
const char *cal_nearest_name(const char *name, const char *const *names);

/* "a, b, c". The caller frees it. */
char *cal_join_names(const char *const *names);
