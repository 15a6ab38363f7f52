#include "engine/refine/covariance.h"

#include "engine/base/parallel.h"

#include <cblas.h>
#include <lapack.h> /* LAPACKE's prototypes; OpenBLAS has the routines */
#include <math.h>
#include <string.h>

enum { TILE = 16 };

typedef struct {
    size_t column, run;
    float power, run_power;
} ranked_column;

typedef struct {
    const cal_layer *layer;
    cal_covariance *covariance;
} builder;

void cal_covariance_free(cal_covariance *covariance)
{
    if (!covariance)
        return;
    CAL_EACH (block, covariance->blocks, covariance->count) {
        free(block->order);
        free(block->hessian);
        free(block->factor);
        free(block->pivots);
    }
    free(covariance->blocks);
    free(covariance->means);
    free(covariance);
}

/* Fills the lower triangle and the means, and returns the sum of a usual column. That is one of
 * mean magnitude, which a few outliers move little. */
static double read_moments(const builder *self, const cal_covariance_block *block, float *products)
{
    const cal_covariance_request *request = &self->covariance->request;
    const cal_patch_moments *moments = request->moments;
    size_t columns = block->columns, side = moments->block_columns;
    const float *sums = cal_moments_block(moments, block->first / self->layer->columns,
                                          block->first % self->layer->columns / side);
    CAL_AUTO float *inverses = cal_alloc(columns, sizeof *inverses);
    double magnitude = 1e-15;
    for (size_t i = 0, column = block->first; i < columns; i++, column++) {
        inverses[i] = request->factors ? 1 / request->factors[column / self->layer->kernel] : 1;
        for (size_t j = 0; j <= i; j++)
            products[i * columns + j] = sums[i * side + j] * inverses[i] * inverses[j];
        self->covariance->means[column] =
            (float)(moments->sums[column] / (double)moments->patches) * inverses[i];
        magnitude += sqrtf(products[i * (columns + 1)]) / (double)columns;
    }
    return magnitude * magnitude;
}

/* Products from few patches are mostly chance, and fitting them would harm new data. So the fewer
 * there are, the more the diagonal is raised, which tends towards nearest rounding. With fewer
 * patches than columns, errors could hide wholly in directions that no patch happened to take. */
static void damp(const cal_covariance_block *block, size_t patches, float *products)
{
    size_t columns = block->columns;
    float scarcity = (float)columns / (float)patches;
    float raised = 0.35F * scarcity + 0.35F * fmaxf(scarcity - 1, 0);
    for (size_t i = 0; i < columns; i++) {
        for (size_t j = 0; j <= i; j++)
            products[i * columns + j] *= block->norm;
        float *diagonal = &products[i * (columns + 1)];
        *diagonal += raised * *diagonal + 0.005F + 0.05F * scarcity;
    }
}

/* Copies the lower triangle to the upper one or, with `swap`, exchanges the two. */
static void reflect(float *matrix, size_t side, bool swap)
{
    for (size_t tile = 0; tile < side; tile += TILE)
        for (size_t i = tile; i < side; i++)
            for (size_t j = tile; j < CAL_MIN(tile + TILE, i); j++) {
                float upper = matrix[j * side + i];
                matrix[j * side + i] = matrix[i * side + j];
                if (swap)
                    matrix[i * side + j] = upper;
            }
}

static void rotate(const builder *self, const cal_covariance_block *block, float *products)
{
    cal_rotation part = *self->covariance->request.rotation;
    part.columns = block->columns;
    part.factors += block->first;
    cal_rotate_inputs(&part, products, block->columns);
    reflect(products, block->columns, true);
    cal_rotate_inputs(&part, products, block->columns);
    cal_rotate_inputs(&part, self->covariance->means + block->first, 1);
}

static int by_power(const void *left, const void *right)
{
    const ranked_column *a = left, *b = right;
    if (a->run_power != b->run_power)
        return a->run_power < b->run_power ? -1 : 1;
    if (a->run == b->run && a->power != b->power)
        return a->power < b->power ? -1 : 1;
    return (a->column > b->column) - (a->column < b->column);
}

static void sort_columns(cal_covariance_block *block, size_t run, const float *products,
                         float *hessian)
{
    size_t columns = block->columns;
    CAL_AUTO ranked_column *ranked = cal_alloc(columns, sizeof *ranked);
    for (size_t first = 0; first < columns; first += run) {
        float sum = 0;
        for (size_t k = first; k < first + run; k++)
            sum += products[k * (columns + 1)];
        for (size_t k = first; k < first + run; k++)
            ranked[k] = (ranked_column){k, first, products[k * (columns + 1)], sum};
    }
    qsort(ranked, columns, sizeof *ranked, by_power);
    block->order = cal_alloc(columns, sizeof *block->order);
    for (size_t k = 0; k < columns; k++)
        block->order[k] = ranked[k].column;
    for (size_t i = 0; i < columns; i++)
        for (size_t j = 0; j < columns; j++)
            hessian[i * columns + j] = products[block->order[i] * columns + block->order[j]];
}

/* Where H has no Cholesky factor, no column makes up for another. */
static void factorise(cal_covariance_block *block, const float *hessian)
{
    size_t columns = block->columns;
    float *factor = memcpy(block->factor, hessian, columns * columns * sizeof *factor);
    lapack_int order = (lapack_int)columns, info = 0;
    LAPACK_spotrf("U", &order, factor, &order, &info); /* column-major upper is row-major lower */
    CAL_AUTO float *inverses = cal_alloc(columns, sizeof *inverses);
    block->pivots = cal_alloc(columns, sizeof *block->pivots);
    for (size_t j = 0; j < columns; j++) {
        float *row = factor + j * columns;
        block->pivots[j] = info ? hessian[j * (columns + 1)] : row[j] * row[j];
        inverses[j] = 1 / row[j];
        for (size_t k = 0; k < j; k++)
            row[k] = info ? 0 : row[k] * inverses[k];
    }
}

static cal_status build_block(void *user, int thread, size_t index, cal_error *err)
{
    (void)thread;
    const builder *self = user;
    const cal_covariance_request *request = &self->covariance->request;
    cal_covariance_block *block = &self->covariance->blocks[index];
    size_t columns = block->columns;
    CAL_AUTO float *hessian = cal_try_alloc(columns * columns, sizeof *hessian, err);
    float *products = block->factor = cal_try_alloc(columns * columns, sizeof *products, err);
    if (!hessian || !products)
        return CAL_NO_MEMORY;
    block->norm = (float)(1 / read_moments(self, block, products));
    damp(block, request->moments->patches, products);
    reflect(products, columns, false);
    if (request->rotation)
        rotate(self, block, products);
    sort_columns(block, CAL_MAX(request->run, 1), products, hessian);
    factorise(block, hessian);
    if (request->keep_hessians)
        block->hessian = CAL_TAKE(hessian);
    return CAL_OK;
}

cal_status cal_covariance_create(const cal_layer *layer, const cal_covariance_request *request,
                                 cal_covariance **out, cal_error *err)
{
    CAL_OWNED(cal_covariance) self = cal_alloc(1, sizeof *self);
    self->request = *request;
    size_t run = request->run, side = request->moments->block_columns;
    if (run && (layer->kernel > 1 || layer->columns % run != 0 || side % run != 0))
        self->request.run = 0;
    self->means = cal_alloc(layer->groups * layer->columns, sizeof *self->means);
    for (size_t group = 0; group < layer->groups; group++)
        for (size_t first = 0; first < layer->columns; first += side)
            CAL_PUSH(self->blocks, self->count,
                     (cal_covariance_block){.first = group * layer->columns + first,
                                            .columns = CAL_MIN(side, layer->columns - first)});
    CAL_TRY(cal_parallel_for(CAL_MAX(request->threads, 1), self->count, build_block,
                             &(builder){layer, self}, err));
    *out = CAL_TAKE(self);
    return CAL_OK;
}
