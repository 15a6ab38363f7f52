#include "engine/replay/probe.h"

#include "engine/base/parallel.h"
#include "engine/graph/edit.h"
#include "engine/graph/index.h"
#include "engine/replay/large.h"
#include "engine/runtime/tap.h"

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
                            bool observes, cal_probe **out, cal_error *err)
{
    CAL_OWNED(cal_probe) probe = cal_alloc(1, sizeof *probe);
    probe->model = cal_model_clone(model);
    probe->context = context;
    if (count == 1)
        cut_after(probe->model, names[0]);
    CAL_TRY(cal_taps_insert(probe->model, names, count, err));
    cal_session_options options = {.optimization = optimization, .observes = observes};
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
    cal_tap_sink sink = {.receive = forward, .user = &own};
    cal_batch *fed = &own.samples->batches[batch];
    CAL_TRY(cal_session_run(own.probe->session, &fed->inputs, &sink, NULL, err));
    cal_large_release(fed);
    return CAL_OK;
}

cal_status cal_probe_run(cal_probe *probe, const cal_samples *samples, cal_probe_visit visit,
                         void *user, cal_error *err)
{
    pass shared = {probe, samples, visit, user, 0};
    return cal_parallel_for(probe->context->threads, samples->count, run_batch, &shared, err);
}
