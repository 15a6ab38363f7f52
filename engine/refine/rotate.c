#include "engine/refine/rotate.h"

#include "engine/base/random.h"
#include "engine/base/sort.h"
#include "engine/ranges/searches.h"

#include <cblas.h>
#include <math.h>
#include <string.h>

enum { ROWS = CAL_USUAL_ROWS + CAL_LOUD_ROWS + CAL_UNSEEN_ROWS, LEVELS = 255, BLOCK = 32 };
/* The length of the longest row, over the median one's, from which rows are uneven. */
static const double uneven_length = 4;
/* A stored scale reaches this much further than the rows did, since they are only a few. */
static const float headroom = 1.15F;

size_t cal_bases_size_bytes(size_t columns)
{
    return sizeof(cal_bases) + 2 * columns * sizeof(float);
}

static size_t place_of(size_t side)
{
    size_t place = 0;
    while (cal_rotation_sides[place] < side)
        place++;
    return place;
}

const cal_basis *cal_basis_of(const cal_bases *bases, size_t side)
{
    return &bases->bases[place_of(side)];
}

cal_rotation cal_rotation_of(const cal_bases *bases, const cal_layer *layer, size_t side)
{
    size_t columns = layer->columns;
    return (cal_rotation){.columns = columns,
                          .side = CAL_MIN(side, columns & -columns),
                          .factors = (float *)bases->factors + (side > 1 ? columns : 0),
                          .id = layer->id * CAL_ROTATION_SIDES + place_of(side),
                          .uneven = bases->uneven,
                          .range = cal_basis_of(bases, side)->range};
}

static void add_column_squares(const cal_layer *layer, double *sums)
{
    const float *values = cal_parameter_values(layer->weight);
    for (size_t row = 0; layer->row_axis == 0 && row < layer->rows; row++, values += layer->columns)
        for (size_t k = 0; k < layer->columns; k++)
            sums[k] += values[k] * values[k];
    for (size_t k = 0; layer->row_axis != 0 && k < layer->columns; k++, values += layer->rows)
        sums[k] += cblas_sdot((int)layer->rows, values, 1, values, 1);
}

/* A channel that the samples left silent may not stay so. */
static void raise_floor(double *squares, size_t count)
{
    double magnitude = 1e-15;
    for (size_t k = 0; k < count; k++)
        magnitude += sqrt(squares[k]) / (double)count;
    for (size_t k = 0; k < count; k++)
        squares[k] = 0.02 + squares[k] / (magnitude * magnitude);
}

/* Once both are mixed, the noise of either side goes with the input's power times the weight's.
 * That product is least when each channel has the same share of both. */
static void choose_factors(const cal_patches *patches, const cal_patch_moments *moments,
                           float *factors)
{
    size_t columns = patches->width;
    CAL_AUTO double *inputs = cal_alloc(2 * columns, sizeof *inputs);
    double *weights = inputs + columns;
    memcpy(inputs, moments->tempered, columns * sizeof *inputs);
    CAL_EACH (layer, patches->layers, patches->layer_count)
        add_column_squares(*layer, weights);
    raise_floor(inputs, columns);
    raise_floor(weights, columns);
    uint64_t seed = columns;
    for (size_t k = 0; k < columns; k++) {
        float size = (float)sqrt(sqrt(weights[k] / inputs[k]));
        factors[k] = isfinite(size) && size > 0 ? size : 1;
        factors[columns + k] = cal_random_next(&seed) & 1 ? factors[k] : -factors[k];
    }
}

static cal_range range_of(const float *values, size_t count)
{
    cal_range range = {0, 0};
    for (size_t i = 0; i < count; i++)
        range = (cal_range){CAL_MIN(values[i], range.low), CAL_MAX(values[i], range.high)};
    return range;
}

static double rounding_error(double width)
{
    return width * width / (12.0 * LEVELS * LEVELS);
}

/* The mean error of the values when each run of them has a symmetric scale of its own. */
static double error_in_runs(const float *values, size_t count, size_t run)
{
    CAL_AUTO double *errors = cal_alloc(count / CAL_MAX(run, 1) + 1, sizeof *errors);
    size_t runs = 0;
    for (size_t at = 0; at + run <= count; at += run)
        errors[runs++] = rounding_error(2 * cal_range_magnitude(range_of(values + at, run)));
    /* As the moments do, it tempers the runs that are far larger than the usual one. */
    double most = 4 * cal_median(errors, CAL_MAX(runs, 1)), sum = 0;
    CAL_EACH (error, errors, runs)
        sum += fmin(*error, most > 0 ? most : INFINITY) / (double)runs;
    return sum;
}

static cal_range widened(cal_range range)
{
    return (cal_range){range.low * headroom, range.high * headroom};
}

static cal_basis measure_basis(const float *rows, size_t usual, size_t width)
{
    const float *loud = rows + CAL_USUAL_ROWS * width, *unseen = loud + CAL_LOUD_ROWS * width;
    cal_range seen = range_of(rows, (size_t)(unseen - rows)), limit = widened(seen);
    cal_basis basis = {
        .range = widened(cal_range_union(seen, range_of(unseen, CAL_UNSEEN_ROWS * width)))};
    double clipping = 0;
    CAL_EACH (value, unseen, CAL_UNSEEN_ROWS * width) {
        double excess = fmaxf(fmaxf(*value - limit.high, limit.low - *value), 0);
        clipping += excess * excess / (double)(CAL_UNSEEN_ROWS * width);
    }
    basis.errors[CAL_INPUT_STORED] = rounding_error(basis.range.high - basis.range.low) + clipping;
    basis.errors[CAL_INPUT_ONE_SCALE] = rounding_error(seen.high - seen.low);
    basis.errors[CAL_INPUT_ROWS] = error_in_runs(rows, usual * width, width);
    basis.errors[CAL_INPUT_BLOCKS] = error_in_runs(rows, usual * width, CAL_MIN(BLOCK, width));
    return basis;
}

static bool is_uneven(const float *rows, size_t usual, size_t width)
{
    double lengths[ROWS], longest = 0;
    for (size_t nth = 0; nth < ROWS; nth++)
        longest = fmax(longest, lengths[nth] = cblas_snrm2((int)width, rows + nth * width, 1));
    return longest > uneven_length * cal_median(lengths, usual);
}

void cal_bases_measure(const cal_patches *patches, const cal_patch_moments *moments,
                       const float *rows, cal_bases *out)
{
    size_t width = patches->width, usual = CAL_MIN(moments->patches, CAL_USUAL_ROWS);
    choose_factors(patches, moments, out->factors);
    CAL_AUTO float *rotated = cal_alloc(ROWS * width, sizeof *rotated);
    for (size_t place = 0; place < CAL_ROTATION_SIDES; place++) {
        cal_rotation rotation = cal_rotation_of(out, patches->layers[0], cal_rotation_sides[place]);
        memcpy(rotated, rows, ROWS * width * sizeof *rows);
        if (rotation.side)
            cal_rotate_inputs(&rotation, rotated, ROWS);
        out->bases[place] = measure_basis(rotated, usual, width);
    }
    out->uneven = is_uneven(rotated, usual, width);
}
