/* Any bytes as a statistics file, given a right checksum. What is accepted must survive everything
 * that a calibration does with it. */
#include "engine/observe/summary.h"
#include "engine/ranges/methods.h"
#include "engine/stats/format.h"
#include "tests/fuzz/support.h"

static void promise(bool kept)
{
    if (!kept)
        abort();
}

/* The checksum picks one of the many settings, since trying all would slow the search. */
static void find_ranges(const cal_tensor_stats *tensor, uint64_t choice)
{
    static const cal_dtype types[] = {CAL_U8, CAL_I8, CAL_I4, CAL_U16, CAL_F8E5M2};
    cal_range_request request = {
        .method = CAL_METHOD_MINMAX + (choice >> 8) % CAL_METHOD_IDENTITY,
        .symmetric = choice & 1,
        .percentile = 99.9,
        .momentum = 0.9,
        .grid = {.type = cal_qtype_of(types[(choice >> 32) % CAL_COUNT(types)]),
                 .symmetric = choice & 2}};
    cal_range range = cal_range_find(tensor, &request);
    promise(isfinite(range.low) && isfinite(range.high) && range.low <= range.high);
    promise(isfinite(cal_range_error(tensor, &request.grid, cal_grid_fit(&request.grid, range))));
    promise(isfinite(cal_tensor_stats_late_growth(tensor)));
    for (size_t channel = 0; channel < tensor->channels.count; channel++)
        promise(isfinite(cal_tensor_stats_channel_mean(tensor, channel)));
}

static void merge_twice(const cal_stats *stats)
{
    cal_error err = {0};
    CAL_OWNED(cal_stats) total = cal_stats_create();
    promise(cal_stats_merge(total, stats, &err) == CAL_OK);
    cal_drift drift = cal_drift_measure(total, stats);
    fuzz_ok(cal_drift_check(&drift, 0, &err), &err);
    fuzz_ok(cal_stats_merge(total, stats, &err), &err);
    json_auto_t *summary = cal_fit_summary(stats, &drift, total);
    promise(summary != NULL);

    size_t size_bytes;
    CAL_AUTO uint8_t *bytes = cal_stats_encode(total, &size_bytes);
    CAL_OWNED(cal_stats) again = NULL;
    promise(cal_stats_decode(bytes, size_bytes, &again, &err) == CAL_OK);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    uint64_t checksum = XXH3_64bits(data, size);
    CAL_AUTO uint8_t *file = cal_alloc(size + sizeof checksum, 1);
    if (size)
        memcpy(file, data, size);
    memcpy(file + size, &checksum, sizeof checksum);
    cal_error err = {0};
    CAL_OWNED(cal_stats) stats = NULL;
    if (!fuzz_ok(cal_stats_decode(file, size + sizeof checksum, &stats, &err), &err))
        return 0;
    merge_twice(stats);
    for (size_t i = 0; i < stats->tensor_count; i++)
        if (stats->tensors[i]->finite)
            find_ranges(stats->tensors[i], checksum);
    return 0;
}
