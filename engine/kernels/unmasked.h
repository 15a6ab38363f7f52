/* The scans for instruction sets without masks: whole vectors are taken here, and what is
 * left by the scalar set. The including file first defines LANES, the type `vectors`, and load(),
 * store(), take() and append_keys(). */
#pragma once

static inline vectors take_and_count(vectors into, const float *values, cursor *at)
{
    prefetch_ahead(values);
    if (at->counter)
        at->tail += append_keys(values, at->tail);
    return take(into, values);
}

static cal_moments run(const float *values, size_t count, cal_counter *counter)
{
    enum { PARTS = CAL_SUM_LANES / LANES };
    cal_lanes lanes = cal_lanes_start();
    cal_moment_arrays arrays = {lanes.min, lanes.max, lanes.sum};
    vectors parts[PARTS];
    for (size_t part = 0; part < PARTS; part++)
        parts[part] = load(arrays);
    cursor at = cursor_open(counter);
    size_t whole = count - count % CAL_SUM_LANES;
    for (size_t i = 0; i < whole; count_ripe(&at)) {
        for (size_t end = at_most(whole, i + BURST_VALUES); i < end; i += CAL_SUM_LANES) {
#pragma GCC unroll 4
            for (size_t part = 0; part < PARTS; part++)
                parts[part] = take_and_count(parts[part], values + i + part * LANES, &at);
        }
    }
    cursor_close(at);
    for (size_t part = 0; part < PARTS; part++)
        store(arrays_from(arrays, part * LANES), parts[part]);
    return cal_lanes_finish(&lanes, values + whole, count - whole, counter);
}

static inline void fold_strip(const float *values, size_t rows, size_t stride,
                              cal_moment_arrays into, cursor *at)
{
    vectors moments = load(into);
    for (size_t row = 0; row < rows; count_ripe(at))
        for (size_t end = at_most(rows, row + BURST_VALUES / LANES); row < end; row++)
            moments = take_and_count(moments, values + row * stride, at);
    store(into, moments);
}

static void columns(const float *values, size_t rows, size_t width, size_t stride,
                    cal_moment_arrays into, cal_counter *counter)
{
    cursor at = cursor_open(counter);
    size_t strip = width > LANES ? STRIP_ROWS : rows, whole = width - width % LANES;
    for (size_t row = 0; row < rows; row += strip)
        for (size_t i = 0; i < whole; i += LANES)
            fold_strip(values + row * stride + i, at_most(rows - row, strip), stride,
                       arrays_from(into, i), &at);
    cursor_close(at);
    if (whole < width)
        cal_kernels_scalar.columns(values + whole, rows, width - whole, stride,
                                   arrays_from(into, whole), counter);
}

static void clamp_columns(float *values, size_t rows, size_t width, cal_clamping how,
                          cal_moment_arrays into, cal_counter *counter)
{
    if (width != LANES) {
        clamp(values, rows * width, how);
        columns(values, rows, width, width, into, counter);
        return;
    }
    cursor at = cursor_open(counter);
    vectors moments = load(into);
    for (size_t i = 0, count = rows * LANES; i < count; count_ripe(&at)) {
        for (size_t end = at_most(count, i + BURST_VALUES); i < end; i += LANES) {
            clamp_at(values, i, LANES, how);
            moments = take_and_count(moments, values + i, &at);
        }
    }
    store(into, moments);
    cursor_close(at);
}
