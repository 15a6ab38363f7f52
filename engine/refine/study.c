/* Batches run in waves. Each batch draws patches into a place of its own, and between waves the
 * patches are summed in the batches' order, so no sum depends on which thread came first. */
#include "engine/refine/study.h"

#include "engine/base/kept.h"
#include "engine/base/parallel.h"
#include "engine/replay/probe.h"

#include <cblas.h>
#include <string.h>

enum {
    MOST_BLOCK_COLUMNS = 800,
    WAVE_PATCHES = 384,
    LEAST_WAVE = 4,
    MOST_WAVE = CAL_UNSEEN_ROWS, /* so that no two batches of a wave compete for a row's place */
    MOST_WAVE_BYTES = 256 << 20,
    SLOTS = CAL_LOUD_ROWS + CAL_UNSEEN_ROWS,
};

/* The rows that stand for a dense layer's input. */
typedef struct {
    float powers[SLOTS]; /* of the loud and the unseen ones */
    float values[];
} chosen_rows;

typedef struct {
    cal_drawing drawing;
    cal_study *study;
    chosen_rows **rows; /* by item; NULL for a convolution */
    /* The places for loud rows that this pass fills, and how many of them each batch may. */
    size_t first_slot, slots, batch_slots;
} student;

static void student_clear(student *self)
{
    cal_drawing_clear(&self->drawing);
    CAL_EACH (rows, self->rows, self->study->list.count)
        free(*rows);
    free(self->rows);
}

void cal_study_free(cal_study *study)
{
    if (!study)
        return;
    CAL_EACH (it, study->items, study->list.count) {
        cal_patch_moments_clear(&it->moments);
        free(it->bases);
    }
    free(study->items);
    cal_patch_list_clear(&study->list);
    cal_map_clear(&study->by_layer);
    free(study);
}

const cal_layer_study *cal_study_of(const cal_study *study, const cal_layer *layer)
{
    const cal_layer *own = layer->plain ? layer : layer->first_tied;
    while (own && !own->plain)
        own = own->next_tied;
    const cal_layer_study *it =
        study && own ? cal_map_get(&study->by_layer, own->op->node->name) : NULL;
    return it && it->moments.patches ? it : NULL;
}

const cal_patch_moments *cal_moments_of(const cal_study *study, const cal_layer *layer)
{
    const cal_layer_study *it = layer->plain ? cal_study_of(study, layer) : NULL;
    return it ? &it->moments : NULL;
}

/* The tensor's rows take turns at the batch's places, and each place keeps its longest. */
static void keep_loud_rows(const student *self, size_t batch, const cal_tensor *tensor,
                           size_t width, chosen_rows *rows)
{
    size_t count = cal_shape_count(&tensor->shape) / width;
    for (size_t nth = 0; nth < count; nth++) {
        const float *row = (const float *)tensor->data + nth * width;
        size_t own = (self->drawing.first_batch + batch) * self->batch_slots;
        size_t slot = self->first_slot + (own + nth % self->batch_slots) % self->slots;
        float power = cblas_sdot((int)width, row, 1, row, 1);
        if (power > rows->powers[slot] && cal_patch_is_usable(row, width)) {
            rows->powers[slot] = power;
            memcpy(rows->values + (CAL_USUAL_ROWS + slot) * width, row, width * sizeof *row);
        }
    }
}

static void visit(void *user, size_t batch, size_t tap, const cal_tensor *tensor)
{
    student *self = user;
    if (!self->first_slot)
        cal_drawing_visit(&self->drawing, batch, tap, tensor);
    for (size_t i = 0; i < self->study->list.count; i++) {
        const cal_patches *it = &self->study->list.items[i];
        CAL_EACH (reader, it->readers, self->rows[i] ? it->reader_count : 0)
            if ((*reader)->input->name == self->drawing.names[tap])
                keep_loud_rows(self, batch, tensor, it->width, self->rows[i]);
    }
}

static cal_status sum_wave(void *user, int thread, size_t index, cal_error *err)
{
    (void)thread, (void)err;
    const student *self = user;
    cal_patches *patches = &self->study->list.items[index];
    cal_patch_moments *moments = &self->study->items[index].moments;
    cal_patches_gather(patches, self->drawing.batches.count);
    size_t had = CAL_MIN(moments->patches, CAL_USUAL_ROWS), width = patches->width;
    size_t taken = self->rows[index] ? CAL_MIN(CAL_USUAL_ROWS - had, patches->count) : 0;
    for (size_t nth = 0; nth < taken; nth++)
        memcpy(self->rows[index]->values + (had + nth) * width,
               patches->values + nth * patches->count / taken * width, width * sizeof(float));
    cal_moments_add(moments, patches);
    return CAL_OK;
}

static cal_status run_waves(student *self, cal_probe *probe, const cal_samples *samples,
                            size_t wave, cal_error *err)
{
    cal_drawing *drawing = &self->drawing;
    self->batch_slots = CAL_MAX(self->slots / samples->count, 1);
    for (size_t first = 0; first < samples->count; first += wave) {
        drawing->first_batch = first;
        drawing->batches = cal_samples_slice(samples, first, wave);
        CAL_TRY(cal_probe_run(probe, &drawing->batches, visit, self, err));
        CAL_TRY(
            cal_parallel_for(probe->context->threads, drawing->list.count, sum_wave, self, err));
    }
    return CAL_OK;
}

static cal_status measure_bases(void *user, int thread, size_t index, cal_error *err)
{
    (void)thread, (void)err;
    const student *self = user;
    cal_layer_study *it = &self->study->items[index];
    if (it->bases && it->moments.patches)
        cal_bases_measure(it->patches, &it->moments, self->rows[index]->values, it->bases);
    return CAL_OK;
}

static cal_status replay(const cal_study_request *request, cal_study *study, cal_error *err)
{
    CAL_SCOPED(student)
    self = {{.list = study->list},
            study,
            cal_alloc(study->list.count, sizeof(chosen_rows *)),
            .slots = CAL_LOUD_ROWS};
    size_t patch_bytes = 1, batches = request->training->count;
    bool any_dense = false;
    for (size_t i = 0; i < study->list.count; i++) {
        size_t row_bytes = study->list.items[i].width * sizeof(float);
        patch_bytes += row_bytes;
        any_dense |= study->items[i].bases != NULL;
        if (study->items[i].bases)
            self.rows[i] = cal_alloc(sizeof(chosen_rows) + (CAL_USUAL_ROWS + SLOTS) * row_bytes, 1);
    }
    size_t quota = CAL_MIN((CAL_WANTED_PATCHES - 1) / batches + 1,
                           MOST_WAVE_BYTES / CAL_MIN(batches, LEAST_WAVE) / patch_bytes + 1);
    size_t wave = CAL_MIN(WAVE_PATCHES, MOST_WAVE_BYTES / patch_bytes) / quota / 2 * 2;
    wave = CAL_MIN(CAL_MIN(CAL_MAX(wave, LEAST_WAVE), MOST_WAVE), batches);
    CAL_TRY(cal_drawing_open(&self.drawing, wave, quota, false, err));
    CAL_OWNED(cal_probe) probe = NULL;
    CAL_TRY(cal_probe_create(request->context, request->network->model, self.drawing.names,
                             self.drawing.taps, CAL_OPTIMIZE_ALL, true, &probe, err));
    CAL_TRY(run_waves(&self, probe, request->training, wave, err));
    self.first_slot = CAL_LOUD_ROWS;
    self.slots = CAL_UNSEEN_ROWS;
    if (any_dense && request->unseen->count)
        CAL_TRY(run_waves(&self, probe, request->unseen, wave, err));
    /* The bases are measured on the weights, of which the session holds a copy. */
    cal_probe_free(CAL_TAKE(probe));
    CAL_TRY(
        cal_parallel_for(request->context->threads, study->list.count, measure_bases, &self, err));
    cal_model_page_out(request->network->model);
    return CAL_OK;
}

cal_status cal_study_create(const cal_study_request *request, cal_study **out, cal_error *err)
{
    const cal_network *network = request->network;
    CAL_OWNED(cal_study) study = cal_alloc(1, sizeof *study);
    study->list = cal_patch_list_create(network, 0, network->layer_count, NULL);
    size_t count = study->list.count;
    study->items = cal_alloc(count, sizeof *study->items);
    CAL_AUTO struct iovec *pieces = cal_alloc(3 * count, sizeof *pieces);
    for (size_t i = 0; i < count; i++) {
        cal_layer_study *it = &study->items[i];
        it->patches = &study->list.items[i];
        const cal_layer *first = it->patches->layers[0];
        CAL_EACH (layer, it->patches->layers, it->patches->layer_count)
            cal_map_put(&study->by_layer, (*layer)->op->node->name, it);
        CAL_TRY(cal_moments_open(first, MOST_BLOCK_COLUMNS, request->products, &it->moments, err));
        size_t bases_bytes = first->is_conv ? 0 : cal_bases_size_bytes(first->columns);
        it->bases = bases_bytes ? cal_alloc(bases_bytes, 1) : NULL;
        pieces[3 * i] = (struct iovec){&it->moments.patches, sizeof it->moments.patches};
        pieces[3 * i + 1] = (struct iovec){it->moments.sums, it->moments.size_bytes};
        pieces[3 * i + 2] = (struct iovec){it->bases, bases_bytes};
    }
    openblas_set_num_threads(1);
    const char *name = request->products ? "products" : "moments";
    if (count && !cal_kept_read(request->context, name, request->key, pieces, 3 * count)) {
        CAL_TRY(replay(request, study, err));
        cal_kept_put(request->context, name, request->key, pieces, 3 * count);
    }
    *out = CAL_TAKE(study);
    return CAL_OK;
}
