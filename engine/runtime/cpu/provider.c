#include "engine/runtime/provider.h"

#include "engine/runtime/ort.h"

#if defined(__x86_64__)
#include <cpuid.h>
#endif

static OrtStatus *configure(OrtSessionOptions *options, int threads)
{
    ORT_TRY(cal_ort()->SetIntraOpNumThreads(options, threads));
    /* Threads that spin between runs would take cores from another session. */
    return cal_ort()->AddSessionConfigEntry(options, "session.force_spinning_stop", "1");
}

/* Without VNNI, x86 adds pairs of products in 16 bits. */
static bool saturates(void)
{
#if defined(__x86_64__)
    unsigned eax = 0, ebx = 0, ecx = 0, edx = 0;
    bool avx_vnni = __get_cpuid_count(7, 1, &eax, &ebx, &ecx, &edx) && (eax & bit_AVXVNNI);
    return !avx_vnni && !__builtin_cpu_supports("avx512vnni");
#else
    return false;
#endif
}

#define ON_CPU .name = "CPUExecutionProvider", .configure = configure, .saturates = saturates

const cal_provider cal_provider_cpu = {ON_CPU};
const cal_provider cal_provider_rounding_cpu = {ON_CPU, .rounds_float16 = true};
const cal_provider cal_provider_webgpu_on_cpu = {ON_CPU, .rounds_float16 = true,
                                                 .stands_in_for = "WebGpuExecutionProvider"};
