/* The kernel sweep as a program for AArch64. */
#include "tests/unit/kernel_sweep.h"

#include <string.h>

int main(void)
{
    const cal_kernels *best = cal_kernels_best();
    return strcmp(best->name, "neon") == 0 && kernels_match_scalar(best, 2016) ? 0 : 1;
}
