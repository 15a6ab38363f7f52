/* The product is a header, a name and the data for each output. The first batch is left out: the
 * judge chooses its metric from all of that batch's outputs, and keeps only those that it reads. */
#include "engine/search/reference.h"

#include "engine/base/kept.h"

#include <string.h>

/* Larger outputs, such as a decoder's logits, would push out products that save more time. */
static const size_t most_bytes = 64 << 20;

typedef struct {
    size_t batch, name_bytes;
    cal_dtype dtype;
    cal_shape shape;
} header;

static json_t *key_of(const cal_samples *samples)
{
    struct sha256_ctx hash;
    sha256_init(&hash);
    CAL_EACH (batch, samples->batches, samples->count) {
        CAL_EACH (input, batch->inputs.items, batch->inputs.count) {
            sha256_update(&hash, (size_t)input->shape.rank * sizeof *input->shape.dims,
                          (const uint8_t *)input->shape.dims);
            sha256_update(&hash, cal_tensor_bytes(input), input->data);
        }
    }
    return json_string(cal_digest_finish(&hash).hex);
}

static cal_status restore(const cal_product *product, const cal_samples *samples, cal_error *err)
{
    for (const char *at = product->bytes, *end = at + product->size_bytes; at < end;) {
        header it;
        memcpy(&it, at, sizeof it);
        const char *name = at + sizeof it;
        cal_tensor output = {name, it.dtype, it.shape, (void *)(name + it.name_bytes)};
        CAL_TRY(cal_tensors_add_copy(&samples->batches[it.batch].outputs, &output, err));
        at = name + it.name_bytes + cal_tensor_bytes(&output);
    }
    return CAL_OK;
}

static void keep(const cal_context *context, const json_t *key, const cal_samples *samples)
{
    size_t count = 0, size_bytes = 0, room = 0;
    for (size_t i = 1; i < samples->count; i++)
        room += samples->batches[i].outputs.count;
    CAL_AUTO header *headers = cal_alloc(room, sizeof *headers);
    CAL_AUTO struct iovec *pieces = cal_alloc(3 * room, sizeof *pieces);
    for (size_t i = 1; i < samples->count; i++) {
        const cal_tensors *outputs = &samples->batches[i].outputs;
        CAL_EACH (output, outputs->items, outputs->count) {
            headers[count] = (header){i, strlen(output->name) + 1, output->dtype, output->shape};
            pieces[3 * count] = (struct iovec){&headers[count], sizeof *headers};
            pieces[3 * count + 1] = (struct iovec){(void *)output->name, headers[count].name_bytes};
            pieces[3 * count++ + 2] = (struct iovec){output->data, cal_tensor_bytes(output)};
            size_bytes += cal_tensor_bytes(output);
        }
    }
    if (count && size_bytes <= most_bytes)
        cal_kept_put(context, "reference", key, pieces, 3 * count);
}

static bool may_keep(const cal_context *context, const cal_samples *samples)
{
    bool alone = true;
    CAL_EACH (batch, samples->batches, samples->count)
        alone &= !batch->sequence && !batch->outputs.count;
    return alone && context->kept && !context->large_samples;
}

cal_status cal_reference_judge(cal_replay *replay, cal_judge **out, cal_error *err)
{
    const cal_context *context = replay->inputs->context;
    const cal_samples *samples = &replay->judged;
    json_auto_t *key = may_keep(context, samples) ? key_of(samples) : NULL;
    CAL_SCOPED(cal_product) product = {0};
    bool found = key && cal_kept_get(context, "reference", key, &product);
    if (found)
        CAL_TRY(restore(&product, samples, err));
    CAL_TRY(cal_judge_create(context, replay->inputs->prepared->model, samples, NULL, out, err));
    if (key && !found)
        keep(context, key, samples);
    return CAL_OK;
}
