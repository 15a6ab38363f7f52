#include "engine/runtime/session.h"

#include "engine/runtime/cpu/float16.h"
#include "engine/runtime/draws.h"
#include "engine/runtime/plugin/outlets.h"
#include "engine/runtime/plugin/provider.h"
#include "engine/runtime/unknown.h"

#include <malloc.h>
#include <string.h>

/* The heap would keep the copies of a larger model's weights once the runtime has freed them. */
enum { MOST_UNTRIMMED_BYTES = 256 << 20 };

struct cal_session {
    OrtSession *ort;
    const cal_provider *provider;
    char **output_names; /* the model's own, and then those that only outlets read */
    cal_outlet *outlets;
    size_t output_count, own_output_count, outlet_count, random_operators;
    bool trims;
    cal_error *obstacle; /* why it cannot run, or NULL */
};

/* The values of one run. Zero is empty. */
typedef struct {
    OrtValue **items;
    size_t count;
} value_list;

static void value_list_clear(value_list *values)
{
    CAL_EACH (value, values->items, values->count)
        cal_ort()->ReleaseValue(*value);
    free(values->items);
}

static value_list value_list_create(size_t count)
{
    return (value_list){cal_alloc(count + 1, sizeof(OrtValue *)), count};
}

/* Small weights stay inline: their odd sizes would take the large ones off their cache lines. */
static OrtStatus *ask_to_save(OrtSessionOptions *options, const char *path)
{
    const OrtApi *ort = cal_ort();
    ORT_TRY(ort->SetOptimizedModelFilePath(options, path));
    ORT_TRY(ort->AddSessionConfigEntry(
        options, "session.optimized_model_external_initializers_file_name", CAL_SAVED_WEIGHTS));
    return ort->AddSessionConfigEntry(
        options, "session.optimized_model_external_initializers_min_size_in_bytes", "32768");
}

static OrtStatus *configure(const cal_context *context, const cal_provider *provider,
                            const cal_session_options *wanted, OrtSessionOptions **out)
{
    static const GraphOptimizationLevel levels[] = {[CAL_OPTIMIZE_ALL] = ORT_ENABLE_ALL,
                                                    [CAL_OPTIMIZE_BASIC] = ORT_ENABLE_BASIC,
                                                    [CAL_OPTIMIZE_NONE] = ORT_DISABLE_ALL,
                                                    [CAL_OPTIMIZE_DONE] = ORT_DISABLE_ALL};
    const OrtApi *ort = cal_ort();
    ORT_TRY(cal_ort_options(levels[wanted->optimization], out));
    if (wanted->save_path)
        ORT_TRY(ask_to_save(*out, wanted->save_path));
    /* It would round a float bias to int32, which other runtimes do not. */
    if (wanted->optimization == CAL_OPTIMIZE_BASIC)
        ORT_TRY(ort->AddSessionConfigEntry(*out, "optimization.disable_specified_optimizers",
                                           "WeightBiasQuantization"));
    /* Packing copies every weight, which an unoptimised session does not run long enough to repay.
     */
    if (wanted->optimization == CAL_OPTIMIZE_NONE || wanted->save_path)
        ORT_TRY(ort->AddSessionConfigEntry(*out, "session.disable_prepacking", "1"));
    /* The runtime's arena keeps about twice what a run needs at once, for each session. */
    if (context->large_samples && !wanted->timed)
        ORT_TRY(ort->DisableCpuMemArena(*out));
    if (context->large_samples)
        ORT_TRY(ort->DisableMemPattern(*out));
    return provider->configure(*out, CAL_MAX(wanted->threads, 1));
}

static void lock(const cal_session *session)
{
    if (session->provider->is_plugin)
        cal_plugin_lock();
}

static void unlock(const cal_session *session)
{
    if (session->provider->is_plugin)
        cal_plugin_unlock();
}

static const cal_provider *choose_provider(const cal_context *context,
                                           const cal_session_options *options)
{
    if (!options || options->observes)
        return context->provider;
    return options->optimization == CAL_OPTIMIZE_NONE ? &cal_provider_cpu
                                                      : context->target_provider;
}

/* The model as the session is to run it; NULL if that is the model as it is. */
static cal_model *adapt(cal_session *session, const cal_context *context, const cal_model *model,
                        const cal_session_options *options)
{
    /* A model that is saved gets its seeded draws when it is loaded again. */
    bool seeds = !options->save_path && cal_draws_needed(model);
    bool fences = session->provider->rounds_float16 && !options->save_path && !options->timed;
    /* Outlets hold all the tensors of a run at once. */
    bool outlets = session->provider->is_plugin && options->observes && !context->large_samples;
    cal_model *adapted = seeds || fences || outlets ? cal_model_clone(model) : NULL;
    if (seeds)
        session->random_operators = cal_draws_insert(adapted);
    if (fences)
        cal_float16_fences_insert(adapted);
    if (outlets)
        session->outlets = cal_outlets_replace_taps(adapted, &session->outlet_count);
    return adapted;
}

static cal_status load(cal_session *session, const cal_context *context, const cal_model *model,
                       const cal_session_options *options, cal_error *err)
{
    const cal_provider *provider = session->provider;
    OrtSessionOptions *settings = NULL;
    lock(session);
    cal_status status =
        cal_ort_check(configure(context, provider, options, &settings), "runtime_unavailable",
                      "ONNX Runtime refuses its settings", err);
    if (status == CAL_OK)
        status = cal_ort_load(model, settings, &session->ort, err);
    cal_ort()->ReleaseSessionOptions(settings);
    unlock(session);
    if (status == CAL_INVALID && provider->is_plugin)
        return cal_fail(err, CAL_INVALID, "provider_failed", "with %s, %s", provider->name,
                        err->detail);
    return status;
}

cal_status cal_session_create(const cal_context *context, const cal_model *model,
                              const cal_session_options *options, cal_session **out, cal_error *err)
{
    CAL_TRY(cal_ort_start(err));
    CAL_OWNED(cal_session) session = cal_alloc(1, sizeof(cal_session));
    const cal_session_options *wanted = options ? options : &(cal_session_options){0};
    session->provider = choose_provider(context, options);
    session->own_output_count = model->proto->graph->n_output;
    CAL_OWNED(cal_model) adapted = adapt(session, context, model, wanted);
    const cal_model *loaded = adapted ? adapted : model;
    CAL_TRY(load(session, context, loaded, wanted, err));
    /* A session without options may hold just a few of the model's nodes. */
    if (options && session->provider->is_plugin)
        CAL_TRY(cal_plugin_check_placement(session->ort, err));
    const cal_node *unknown = cal_find_unknown_operator(model);
    if (unknown) {
        session->obstacle = cal_alloc(1, sizeof *session->obstacle);
        cal_fail_unknown_operator(unknown, "to run it on data", session->obstacle);
    }
    session->trims = cal_model_size_bytes(model) > MOST_UNTRIMMED_BYTES;
    const cal_graph *graph = loaded->proto->graph;
    CAL_EACH (output, graph->output, graph->n_output)
        CAL_PUSH(session->output_names, session->output_count, cal_strdup((*output)->name));
    *out = CAL_TAKE(session);
    return CAL_OK;
}

void cal_session_free(cal_session *session)
{
    if (!session)
        return;
    lock(session);
    cal_ort()->ReleaseSession(session->ort);
    unlock(session);
    if (session->trims)
        malloc_trim(0);
    CAL_EACH (name, session->output_names, session->output_count)
        free(*name);
    free(session->output_names);
    free(session->outlets);
    free(session->obstacle);
    free(session);
}

static OrtStatus *run(const cal_session *session, const cal_tensors *inputs, value_list *results)
{
    CAL_SCOPED(value_list) feeds = value_list_create(inputs->count);
    CAL_AUTO const char **names = cal_alloc(inputs->count + 1, sizeof *names);
    for (size_t i = 0; i < inputs->count; i++) {
        names[i] = inputs->items[i].name;
        ORT_TRY(cal_ort_wrap(&inputs->items[i], &feeds.items[i]));
    }
    return cal_ort()->Run(session->ort, NULL, names, (const OrtValue *const *)feeds.items,
                          feeds.count, (const char *const *)session->output_names, results->count,
                          results->items);
}

static const char run_code[] = "inference_failed", run_failure[] = "the model fails on this data";

/* Leaves *out as it is unless the sequence's item is a map. The view lasts as long as `held`. */
static OrtStatus *view_map_values(const OrtValue *sequence, size_t index, value_list *held,
                                  cal_tensor *out)
{
    const OrtApi *ort = cal_ort();
    OrtAllocator *allocator = NULL;
    ONNXType type = ONNX_TYPE_UNKNOWN;
    ORT_TRY(ort->GetAllocatorWithDefaultOptions(&allocator));
    ORT_TRY(ort->GetValue(sequence, (int)index, allocator, &held->items[0]));
    ORT_TRY(ort->GetValueType(held->items[0], &type));
    if (type != ONNX_TYPE_MAP)
        return NULL;
    ORT_TRY(ort->GetValue(held->items[0], 1, allocator, &held->items[1]));
    return cal_ort_view(held->items[1], out);
}

/* The maps of one output have the same keys, and the runtime lists them in sorted order. */
static cal_status add_maps(const OrtValue *sequence, const char *name, cal_tensors *outputs,
                           cal_error *err)
{
    size_t count = 0;
    CAL_TRY(cal_ort_check(cal_ort()->GetValueCount(sequence, &count), run_code, run_failure, err));
    cal_tensor *table = NULL;
    for (size_t i = 0; i < count; i++) {
        CAL_SCOPED(value_list) held = value_list_create(2);
        cal_tensor row = {0};
        CAL_TRY(
            cal_ort_check(view_map_values(sequence, i, &held, &row), run_code, run_failure, err));
        if (!cal_dtype_bytes(row.dtype))
            return CAL_OK;
        cal_shape shape = {2, {(int64_t)count, row.shape.dims[0]}};
        if (!table)
            CAL_TRY(cal_tensors_add(outputs, name, row.dtype, &shape, &table, err));
        size_t row_bytes = cal_tensor_bytes(table) / count;
        if (row.data) /* an empty map has none */
            memcpy((uint8_t *)table->data + i * row_bytes, row.data,
                   CAL_MIN(row_bytes, cal_tensor_bytes(&row)));
    }
    return CAL_OK;
}

static OrtStatus *view_result(const OrtValue *value, ONNXType *type, cal_tensor *out)
{
    int has_value = 0;
    if (value)
        ORT_TRY(cal_ort()->HasValue(value, &has_value));
    if (has_value)
        ORT_TRY(cal_ort()->GetValueType(value, type));
    return *type == ONNX_TYPE_TENSOR ? cal_ort_view(value, out) : NULL;
}

/* Passes over anything but whole-byte numbers. */
static cal_status add_result(const OrtValue *value, const char *name, cal_tensors *outputs,
                             cal_error *err)
{
    ONNXType type = ONNX_TYPE_UNKNOWN;
    cal_tensor view = {0};
    CAL_TRY(cal_ort_check(view_result(value, &type, &view), run_code, run_failure, err));
    if (type == ONNX_TYPE_SEQUENCE)
        return add_maps(value, name, outputs, err);
    view.name = name;
    return cal_dtype_bytes(view.dtype) ? cal_tensors_add_copy(outputs, &view, err) : CAL_OK;
}

bool cal_session_is_on_device(const cal_session *session)
{
    return session->provider->is_plugin;
}

cal_status cal_session_run_like(cal_session *session, const cal_tensors *inputs,
                                const cal_tensors *drawn_for, const cal_tap_sink *sink,
                                cal_tensors *outputs, cal_error *err)
{
    if (session->obstacle)
        return (*err = *session->obstacle).status;
    CAL_SCOPED(value_list) results = value_list_create(session->output_count);
    if (session->random_operators)
        cal_draws_begin(drawn_for, session->random_operators);
    cal_tap_set_sink(sink);
    lock(session);
    OrtStatus *status = run(session, inputs, &results);
    unlock(session);
    cal_tap_set_sink(NULL);
    cal_draws_end();
    CAL_TRY(cal_ort_check(status, run_code, run_failure, err));
    CAL_EACH (outlet, session->outlets, sink ? session->outlet_count : 0) {
        cal_tensor tensor = {0};
        CAL_TRY(cal_ort_check(cal_ort_view(results.items[outlet->output], &tensor), run_code,
                              run_failure, err));
        sink->receive(sink->user, outlet->tap, &tensor, NULL);
    }
    for (size_t i = 0; outputs && i < session->own_output_count; i++)
        CAL_TRY(add_result(results.items[i], session->output_names[i], outputs, err));
    return CAL_OK;
}

cal_status cal_session_run(cal_session *session, const cal_tensors *inputs,
                           const cal_tap_sink *sink, cal_tensors *outputs, cal_error *err)
{
    return cal_session_run_like(session, inputs, inputs, sink, outputs, err);
}
