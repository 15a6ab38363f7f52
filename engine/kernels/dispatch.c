#include "engine/kernels/variants.h"

#include <pthread.h>

static const cal_kernels *available[4];
static size_t available_count;

static void detect(void)
{
    available[available_count++] = &cal_kernels_scalar;
#if defined(__x86_64__)
    if (__builtin_cpu_supports("avx2"))
        available[available_count++] = &cal_kernels_avx2;
    if (__builtin_cpu_supports("avx512f"))
        available[available_count++] = &cal_kernels_avx512;
#elif defined(__aarch64__)
    available[available_count++] = &cal_kernels_neon;
#endif
}

const cal_kernels *const *cal_kernels_available(void)
{
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, detect);
    return available;
}

const cal_kernels *cal_kernels_best(void)
{
    const cal_kernels *const *sets = cal_kernels_available();
    return sets[available_count - 1];
}
