#include "engine/base/sort.h"

#include <stdlib.h>

static int ascending(const void *left, const void *right)
{
    double a = *(const double *)left, b = *(const double *)right;
    return (a > b) - (a < b);
}

void cal_sort(double *values, size_t count)
{
    qsort(values, count, sizeof *values, ascending);
}

double cal_median(double *values, size_t count)
{
    cal_sort(values, count);
    return values[count / 2];
}
