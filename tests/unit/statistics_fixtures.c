#include "tests/unit/statistics_fixtures.h"

#include "engine/base/random.h"

double draw_unit(uint64_t *seed)
{
    return (double)(cal_random_next(seed) >> 11) * 0x1p-53;
}

double draw_normal(uint64_t *seed)
{
    double radius = sqrt(-2 * log(1 - draw_unit(seed)));
    return radius * cos(2 * M_PI * draw_unit(seed));
}

void observe_batch(cal_stats *stats, const char *name, const cal_activation *activation)
{
    CAL_OWNED(cal_collector) collector = cal_collector_create();
    cal_batch_rows rows = {.samples = (size_t)activation->shape.dims[0]};
    cal_tensor_stats *tensor = cal_stats_entry(stats, name);
    cal_range range = cal_collect(collector, tensor, activation, rows);
    cal_tensor_stats_log(tensor, &range, !cal_range_is_empty(range));
    stats->samples += rows.samples;
    stats->batches++;
}

cal_stats *stats_of_values(const float *values, size_t count)
{
    cal_stats *stats = cal_stats_create();
    observe_batch(stats, "x",
                  &(cal_activation){.values = values, .shape = {2, {1, (int64_t)count}}});
    return stats;
}

bool stats_are_identical(const cal_stats *a, const cal_stats *b)
{
    size_t a_bytes, b_bytes;
    CAL_AUTO uint8_t *a_file = cal_stats_encode(a, &a_bytes);
    CAL_AUTO uint8_t *b_file = cal_stats_encode(b, &b_bytes);
    return a_bytes == b_bytes && memcmp(a_file, b_file, a_bytes) == 0;
}
