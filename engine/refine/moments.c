/* Batches run in waves. Each batch draws patches into a place of its own, and between waves the
 * patches are summed in the batches' order, so no sum depends on which thread came first. */
#include "engine/refine/moments.h"

#include "engine/base/parallel.h"
#include "engine/refine/patches.h"
#include "engine/replay/masks.h"
#include "engine/replay/probe.h"

#include <cblas.h>
#include <math.h>
#include <string.h>

enum { MOST_BLOCK_COLUMNS = 800, WANTED_PATCHES = 3072, WAVE_PATCHES = 384, LEAST_WAVE = 4 };

/* The patches of one or more layers. */
typedef struct {
    const cal_layer *layer;
    size_t tap, width;
    cal_patch_moments moments;
    float *patches; /* for a wave: batches x quota x width */
    size_t *drawn;  /* by batch of the wave */
} source;

struct cal_moment_set {
    source *sources;
    size_t count;
    cal_map by_layer;
    const cal_samples *samples; /* while collecting */
    size_t quota, wave_batches, first_batch;
};

static void release_patches(cal_moment_set *set)
{
    CAL_EACH (it, set->sources, set->count) {
        free(CAL_TAKE(it->patches));
        free(CAL_TAKE(it->drawn));
    }
}

void cal_moment_set_free(cal_moment_set *set)
{
    if (!set)
        return;
    release_patches(set);
    CAL_EACH (it, set->sources, set->count) {
        free(it->moments.means);
        free(it->moments.squares);
        free(it->moments.peaks);
        free(it->moments.products);
    }
    free(set->sources);
    cal_map_clear(&set->by_layer);
    free(set);
}

const cal_patch_moments *cal_moments_of(const cal_moment_set *set, const cal_layer *layer)
{
    const source *it = set ? cal_map_get(&set->by_layer, layer->op->node->name) : NULL;
    return it && it->moments.patches ? &it->moments : NULL;
}

static cal_status open_source(const cal_moment_set *set, source *it, bool products, cal_error *err)
{
    const cal_layer *layer = it->layer;
    cal_patch_moments *moments = &it->moments;
    size_t unit = layer->kernel <= MOST_BLOCK_COLUMNS ? layer->kernel : 1;
    size_t units = layer->columns / unit;
    moments->blocks_per_group = (units - 1) / (MOST_BLOCK_COLUMNS / unit) + 1;
    moments->block_columns = ((units - 1) / moments->blocks_per_group + 1) * unit;
    moments->blocks_per_group = (layer->columns - 1) / moments->block_columns + 1;

    it->width = layer->groups * layer->columns;
    moments->means = cal_alloc(it->width, sizeof(double));
    moments->squares = cal_alloc(it->width, sizeof(double));
    moments->peaks = cal_alloc(it->width, sizeof(float));
    it->drawn = cal_alloc(set->wave_batches, sizeof *it->drawn);
    it->patches = cal_try_alloc(set->wave_batches * set->quota * it->width, sizeof(float), err);
    if (products)
        moments->products =
            cal_try_alloc(layer->groups * moments->blocks_per_group * moments->block_columns,
                          moments->block_columns * sizeof(float), err);
    return it->patches && (moments->products || !products) ? CAL_OK : CAL_NO_MEMORY;
}

/* Returns the number of taps, whose tensors it writes to `names`. */
static size_t list_sources(cal_moment_set *set, const cal_network *network, const char **names)
{
    size_t taps = 0;
    set->sources = cal_alloc(network->layer_count, sizeof *set->sources);
    CAL_EACH (layer, network->layers, network->layer_count) {
        if (!layer->plain)
            continue;
        source *found = NULL;
        size_t tap = taps;
        CAL_EACH (it, set->sources, set->count) {
            if (it->layer->input == layer->input)
                tap = it->tap;
            if (cal_patches_shared(it->layer, layer))
                found = it;
        }
        if (tap == taps)
            names[taps++] = layer->input->name;
        if (!found) {
            found = &set->sources[set->count++];
            *found = (source){.layer = layer, .tap = tap};
        }
        cal_map_put(&set->by_layer, layer->op->node->name, found);
    }
    return taps;
}

static void draw(void *user, size_t batch, size_t tap, const cal_tensor *tensor)
{
    const cal_moment_set *set = user;
    const cal_tensor *mask =
        cal_token_mask(&set->samples->batches[set->first_batch + batch], tensor);
    CAL_EACH (it, set->sources, set->count) {
        if (it->tap != tap)
            continue;
        size_t drawn = it->drawn[batch];
        uint64_t seed = (set->first_batch + batch) << 20 | it->layer->id;
        it->drawn[batch] +=
            cal_patches_draw(it->layer, tensor, mask, seed, set->quota - drawn,
                             it->patches + (batch * set->quota + drawn) * it->width);
    }
}

static bool is_finite(const float *values, size_t count)
{
    int finite = 1;
    for (size_t i = 0; i < count; i++)
        finite &= fabsf(values[i]) < 1e15F; /* beyond it, sums of squares overflow */
    return finite;
}

/* Moves a wave's usable patches to the front, notes their peaks, and returns how many there are. */
static size_t compact(const cal_moment_set *set, source *it)
{
    size_t count = 0;
    for (size_t batch = 0; batch < set->wave_batches; batch++) {
        for (size_t nth = 0; nth < it->drawn[batch]; nth++) {
            const float *patch = it->patches + (batch * set->quota + nth) * it->width;
            if (!is_finite(patch, it->width))
                continue;
            for (size_t k = 0; batch % 2 == 0 && k < it->width; k++)
                it->moments.peaks[k] = CAL_MAX(it->moments.peaks[k], fabsf(patch[k]));
            memmove(it->patches + count++ * it->width, patch, it->width * sizeof *patch);
        }
        it->drawn[batch] = 0;
    }
    return count;
}

static cal_status sum_wave(void *user, int thread, size_t index, cal_error *err)
{
    (void)thread, (void)err;
    const cal_moment_set *set = user;
    source *it = &set->sources[index];
    cal_patch_moments *moments = &it->moments;
    size_t count = compact(set, it), columns = it->layer->columns, side = moments->block_columns;
    moments->patches += count;
    for (const float *patch = it->patches; patch < it->patches + count * it->width;
         patch += it->width)
        for (size_t k = 0; k < it->width; k++) {
            moments->means[k] += patch[k];
            moments->squares[k] += (double)patch[k] * patch[k];
        }
    for (size_t group = 0; count && moments->products && group < it->layer->groups; group++)
        for (size_t first = 0; first < columns; first += side)
            cblas_ssyrk(CblasRowMajor, CblasLower, CblasTrans, (int)CAL_MIN(side, columns - first),
                        (int)count, 1, it->patches + group * columns + first, (int)it->width, 1,
                        cal_moments_block(moments, group, first / side), (int)side);
    return CAL_OK;
}

static cal_status replay(cal_moment_set *set, cal_probe *probe, const cal_samples *samples,
                         cal_error *err)
{
    for (; set->first_batch < samples->count; set->first_batch += set->wave_batches) {
        cal_samples wave = cal_samples_slice(samples, set->first_batch, set->wave_batches);
        CAL_TRY(cal_probe_run(probe, &wave, draw, set, err));
        CAL_TRY(cal_parallel_for(probe->context->threads, set->count, sum_wave, set, err));
    }
    CAL_EACH (it, set->sources, set->count)
        for (size_t k = 0; it->moments.patches && k < it->width; k++) {
            it->moments.means[k] /= (double)it->moments.patches;
            it->moments.squares[k] /= (double)it->moments.patches;
        }
    release_patches(set);
    return CAL_OK;
}

cal_status cal_moments_collect(const cal_context *context, const cal_network *network,
                               bool products, const cal_samples *samples, cal_moment_set **out,
                               cal_error *err)
{
    CAL_OWNED(cal_moment_set) set = cal_alloc(1, sizeof *set);
    set->samples = samples;
    set->quota = (WANTED_PATCHES - 1) / CAL_MAX(samples->count, 1) + 1;
    set->wave_batches =
        CAL_MIN(CAL_MAX(WAVE_PATCHES / set->quota / 2 * 2, LEAST_WAVE), samples->count);
    CAL_AUTO const char **names = cal_alloc(network->layer_count, sizeof(char *));
    size_t taps = list_sources(set, network, names);
    CAL_EACH (it, set->sources, set->count)
        CAL_TRY(open_source(set, it, products, err));
    if (taps) {
        openblas_set_num_threads(1);
        CAL_OWNED(cal_probe) probe = NULL;
        CAL_TRY(cal_probe_create(context, network->model, names, taps, CAL_OPTIMIZE_ALL, true,
                                 &probe, err));
        CAL_TRY(replay(set, probe, samples, err));
    }
    *out = CAL_TAKE(set);
    return CAL_OK;
}
