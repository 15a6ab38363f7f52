/* Makes a data set for each of an encoder's decoders, from what the float models generate. */
#include "engine/base/json.h"
#include "engine/base/parallel.h"
#include "engine/data/formats/companions.h"
#include "engine/data/formats/runs_file.h"
#include "engine/prepare/upload.h"
#include "engine/replay/generation.h"
#include "engine/replay/samples.h"
#include "engine/tasks/kinds.h"

enum { DEFAULT_SAMPLES = 64, DEFAULT_TOKENS = 64 };

/* A step from the cache holds the keys and values of the encoder's whole output, which can be tens
 * of megabytes. So a data set gets only this much of them, spread over the samples. */
static const size_t MOST_STEP_BYTES = 384 << 20, MOST_SAMPLE_BYTES = 1U << 30;

typedef struct {
    cal_upload upload;
    cal_runs_file *file;
    size_t step_bytes;
} decoder;

/* A float model with its samples: the encoder, or the partner whose tensors join the encoder's. */
typedef struct {
    cal_upload upload;
    cal_samples samples;
    cal_generator *generator;
} source;

static void source_clear(source *it)
{
    cal_generator_free(it->generator);
    cal_samples_clear(&it->samples);
    cal_upload_clear(&it->upload);
}

typedef struct {
    cal_task *task;
    const json_t *prompt; /* or NULL */
    source encoder, partner;
    decoder *decoders;
    const cal_model **models; /* the decoders' */
    size_t count;
    cal_generated *wave; /* one for each thread */
    size_t first, tokens;
} generation;

static void generation_clear(generation *work)
{
    CAL_EACH (generated, work->wave, (size_t)work->task->context.threads)
        cal_generated_clear(generated);
    free(work->wave);
    source_clear(&work->partner);
    source_clear(&work->encoder);
    CAL_EACH (it, work->decoders, work->count) {
        cal_runs_file_free(it->file);
        cal_upload_clear(&it->upload);
    }
    free(work->decoders);
    free(work->models);
}

static cal_status open_decoders(generation *work, cal_error *err)
{
    const cal_context *context = &work->task->context;
    const json_t *decoders = json_object_get(work->task->input, "decoders");
    work->count = json_array_size(decoders);
    work->decoders = cal_alloc(work->count + 1, sizeof *work->decoders);
    work->models = cal_alloc(work->count + 1, sizeof(cal_model *));
    for (size_t i = 0; i < work->count; i++) {
        decoder *it = &work->decoders[i];
        CAL_TRY(cal_upload_open(json_array_get(decoders, i), context->scratch, &context->limits,
                                &it->upload, err));
        work->models[i] = it->upload.model;
        CAL_AUTO char *role = cal_format("runs-%zu", i);
        CAL_TRY(cal_runs_file_create(cal_task_output(work->task, role), &it->file, err));
    }
    return CAL_OK;
}

/* `input` names the `model`, its `dataset` and the fit `options`. */
static cal_status open_source(const cal_generation_request *shared, const json_t *input,
                              source *out, cal_error *err)
{
    const json_t *model = json_object_get(input, "model");
    CAL_SCOPED(cal_model_files)
    files = {.path = cal_json_string_at(model, "path"),
             .file_name = cal_json_string_at(model, "file_name")};
    cal_context context = *shared->context;
    context.model_files = &files;
    CAL_TRY(cal_upload_open(model, context.scratch, &context.limits, &out->upload, err));

    json_auto_t *options = json_pack("{si}", "batch_size", 1);
    json_object_update_missing(options, json_object_get(input, "options"));
    json_int_t asked = json_integer_value(json_object_get(options, "num_samples"));
    cal_sample_source data = {.path = cal_json_string_at(input, "dataset"), .options = options};
    cal_samples_request wanted = {.sources = &data,
                                  .source_count = 1,
                                  .max_samples = asked ? (size_t)asked : DEFAULT_SAMPLES,
                                  .max_bytes = MOST_SAMPLE_BYTES};
    CAL_TRY(cal_samples_load(&context, out->upload.model, &wanted, &out->samples, err));
    if (!out->samples.count)
        return cal_fail(err, CAL_INVALID, "empty_dataset",
                        "the data set has no sample without NaN or infinity to generate from");
    cal_generation_request request = *shared;
    request.encoder = out->upload.model;
    return cal_generator_create(&request, &out->generator, err);
}

/* The source with fewer samples starts again from its first. */
static cal_status run_source(const source *it, size_t index, cal_generated *out, cal_error *err)
{
    const cal_batch *sample = &it->samples.batches[index % it->samples.count];
    return cal_generate(it->generator, &sample->inputs, index, out, err);
}

static cal_status generate_one(void *user, int thread, size_t place, cal_error *err)
{
    (void)thread;
    const generation *work = user;
    cal_generated *out = &work->wave[place];
    CAL_SCOPED(cal_generated) more = {0};
    CAL_TRY(run_source(&work->encoder, work->first + place, out, err));
    if (work->partner.generator)
        CAL_TRY(run_source(&work->partner, work->first + place, &more, err));
    CAL_EACH (tensor, more.whole.items, more.whole.count)
        if (!cal_tensors_find(&out->whole, tensor->name))
            CAL_TRY(cal_tensors_add_copy(&out->whole, tensor, err));
    return CAL_OK;
}

static cal_status write_run(decoder *it, const cal_tensors *offered, size_t *written_bytes,
                            cal_error *err)
{
    cal_tensors run = {0};
    cal_status status = cal_decoder_select(it->upload.model, offered, &run, err);
    if (status == CAL_OK)
        status = cal_runs_file_add(it->file, &run, err);
    *written_bytes += cal_tensors_bytes(&run);
    free(run.items);
    return status;
}

static cal_status write_sample(generation *work, size_t index, const cal_generated *generated,
                               cal_error *err)
{
    size_t allowed_bytes = MOST_STEP_BYTES / work->encoder.samples.count * (index + 1);
    CAL_EACH (it, work->decoders, work->count) {
        if (!work->prompt || cal_decoder_can_start(it->upload.model))
            CAL_TRY(write_run(it, &generated->whole, &(size_t){0}, err));
        CAL_EACH (step, generated->steps,
                  cal_decoder_can_step(it->upload.model) ? CAL_KEPT_STEPS : 0)
            if (step->count && it->step_bytes <= allowed_bytes)
                CAL_TRY(write_run(it, step, &it->step_bytes, err));
    }
    work->tokens += generated->tokens;
    return CAL_OK;
}

cal_status cal_task_generate(cal_task *task, cal_error *err)
{
    CAL_SCOPED(generation) work = {.task = task};
    const json_t *prompt = json_object_get(task->input, "prompt");
    work.prompt = json_is_array(prompt) ? prompt : NULL;
    const cal_context *context = &task->context;
    CAL_TRY(open_decoders(&work, err));
    json_int_t max_tokens = json_integer_value(json_object_get(task->input, "max_tokens"));
    cal_generation_request request = {.context = context,
                                      .decoders = work.models,
                                      .decoder_count = work.count,
                                      .prompt = work.prompt,
                                      .end_tokens = json_object_get(task->input, "end_tokens"),
                                      .max_tokens =
                                          max_tokens ? (size_t)max_tokens : DEFAULT_TOKENS};
    const json_t *partner = json_object_get(task->input, "partner");
    CAL_TRY(open_source(&request, task->input, &work.encoder, err));
    if (partner)
        CAL_TRY(open_source(&request, partner, &work.partner, err));
    size_t threads = (size_t)context->threads;
    size_t total = CAL_MAX(work.encoder.samples.count, work.partner.samples.count);
    work.wave = cal_alloc(threads, sizeof *work.wave);
    for (; work.first < total; work.first += threads) {
        cal_progress(context, "generating", work.first, total);
        size_t count = CAL_MIN(threads, total - work.first);
        CAL_TRY(cal_parallel_for(context->threads, count, generate_one, &work, err));
        for (size_t place = 0; place < count; place++) {
            CAL_TRY(write_sample(&work, work.first + place, &work.wave[place], err));
            cal_generated_clear(&work.wave[place]);
        }
    }
    CAL_EACH (it, work.decoders, work.count)
        CAL_TRY(cal_runs_file_finish(it->file, err));
    json_object_set_new(task->result, "generation",
                        json_pack("{sI sI s{ss}}", "samples", (json_int_t)total, "tokens",
                                  (json_int_t)work.tokens, "fit", "layout", "feeds"));
    return CAL_OK;
}
