#pragma once

#include <stddef.h>

void cal_sort(double *values, size_t count); /* ascending; none may be NaN */

/* The middle value, or the upper of two. Sorts the values, of which there must be at least one. */
double cal_median(double *values, size_t count);
