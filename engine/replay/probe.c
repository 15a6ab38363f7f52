#include "engine/replay/probe.h"

#include "engine/base/parallel.h"
#include "engine/graph/edit.h"
#include "engine/graph/index.h"
#include "engine/replay/large.h"
#include "engine/runtime/tap.h"

/* For one batch, of which a replay may have 512. */
enum { MOST_KEPT_BYTES = 64 << 10 };

typedef struct {
    const cal_probe *probe;
    const cal_samples *samples;
    cal_probe_visit visit;
    void *user;
    size_t batch;
} pass;

/* Ends the model at its only tap, unless that lies in a nested graph. */
static void cut_after(cal_model *model, const char *name)
{
    CAL_OWNED(cal_index) index = cal_index_create(model);
    const cal_value *value = cal_index_find(index, name);
    cal_graph *graph = model->proto->graph;
    if (!value || value->graph != graph || !value->producer)
        return;
    graph->output[0] = cal_value_info_create(model, name, CAL_F32, NULL);
    graph->n_output = 1;
    cal_model_tidy(model);
}

cal_status cal_probe_create(const cal_context *context, const cal_model *model,
                            const char *const *names, size_t count, cal_optimization optimization,
                            bool keep_outputs, cal_probe **out, cal_error *err)
{
    CAL_OWNED(cal_probe) probe = cal_alloc(1, sizeof *probe);
    probe->model = cal_model_clone(model);
    probe->context = context;
    probe->keeps_outputs = keep_outputs;
    if (count == 1 && !keep_outputs)
        cut_after(probe->model, names[0]);
    CAL_TRY(cal_taps_insert(probe->model, names, count, err));
    cal_session_options options = {.optimization = optimization, .observes = keep_outputs};
    CAL_TRY(cal_session_create(context, probe->model, &options, &probe->session, err));
    *out = CAL_TAKE(probe);
    return CAL_OK;
}

void cal_probe_free(cal_probe *probe)
{
    if (!probe)
        return;
    cal_session_free(probe->session);
    cal_model_free(probe->model);
    free(probe);
}

static void forward(void *user, size_t tap, const cal_tensor *tensor, const cal_clamping *how)
{
    (void)how; /* plain taps bring none */
    const pass *self = user;
    self->visit(self->user, self->batch, tap, tensor);
}

static cal_status run_batch(void *user, int thread, size_t batch, cal_error *err)
{
    (void)thread;
    pass own = *(const pass *)user;
    own.batch = batch;
    CAL_SCOPED(cal_tensors) outputs = {0};
    cal_tap_sink sink = {.receive = forward, .user = &own};
    cal_batch *fed = &own.samples->batches[batch];
    CAL_TRY(cal_session_run(own.probe->session, &fed->inputs, &sink, &outputs, err));
    cal_large_release(fed);
    size_t size_bytes = cal_tensors_bytes(&outputs);
    if (own.probe->keeps_outputs && !fed->outputs.count && size_bytes <= MOST_KEPT_BYTES) {
        fed->outputs = outputs;
        outputs = (cal_tensors){0};
    }
    return CAL_OK;
}

cal_status cal_probe_run(cal_probe *probe, const cal_samples *samples, cal_probe_visit visit,
                         void *user, cal_error *err)
{
    pass shared = {probe, samples, visit, user, 0};
    return cal_parallel_for(probe->context->threads, samples->count, run_batch, &shared, err);
}
