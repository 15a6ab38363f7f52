#include "engine/search/injection.h"

#include "engine/graph/edit.h"
#include "engine/runtime/tap.h"
#include "engine/search/disturb.h"

#include <math.h>
#include <stdlib.h>

struct cal_injection {
    cal_injection_request request;
    cal_model *model;
    cal_session *session;
    size_t *first_site;        /* by tap, and one more */
    cal_weight_error *weights; /* by site */
    double *calls;             /* by site */
    bool surveying;
    size_t first, end; /* the sites that are in */
};

void cal_injection_free(cal_injection *injection)
{
    if (!injection)
        return;
    cal_session_free(injection->session);
    cal_model_free(injection->model);
    CAL_EACH (error, injection->weights, injection->request.site_count)
        cal_weight_error_clear(error);
    free(injection->weights);
    free(injection->calls);
    free(injection->first_site);
    free(injection);
}

static bool takes_rounded(const cal_plan *plan, const cal_rounding_site *site, const cal_use *use)
{
    return site->quantizer ? cal_placement_dequantizes(plan->placement, site->value, use)
                           : plan->network->layer_of[use->op->id] != NULL;
}

/* A tap changes its tensor in place. So it gets a copy, unless the tensor is fresh from a layer or
 * an integer operator, and all its readers are to see the change. */
static const char *tapped_tensor(const cal_plan *plan, const cal_rounding_site *site,
                                 cal_model *model, const cal_index *index)
{
    const cal_value *value = &index->values[site->value->id];
    if (site->unit ||
        (value->producer && site->quantizer && plan->placement->values[value->id].at_source &&
         !cal_role_moves_data(plan->network->roles[value->producer->id])))
        return value->name;
    const char *copy = cal_model_fresh_name(model, "%s_copy", value->name);
    CAL_EACH (use, value->uses, value->use_count)
        if (takes_rounded(plan, site, use))
            cal_node_set_input(model, use->op->node, use->slot, copy);
    cal_graph_add_node(model, value->graph, "Sum", CAL_NAMES(value->name), copy);
    CAL_APPEND(model, value->graph, value_info,
               cal_value_info_create(model, copy, CAL_F32, &value->shape));
    return copy;
}

static void receive(void *user, size_t tap, const cal_tensor *tensor, const cal_clamping *how)
{
    (void)how;
    cal_injection *self = user;
    for (size_t i = self->first_site[tap]; i < self->first_site[tap + 1]; i++) {
        cal_rounding_site *site = &self->request.sites[i];
        if (self->surveying && site->unit) {
            cal_weight_error_survey(&self->weights[i], tensor);
        } else if (self->surveying) {
            self->calls[i]++;
            site->own += cal_input_error(tensor, site->quantizer);
        } else if (i >= self->first && i < self->end) {
            if (site->unit)
                cal_weight_error_apply(&self->weights[i], tensor);
            else
                cal_input_round(tensor, site->quantizer);
        }
    }
}

static cal_status open_session(cal_injection *self, cal_error *err)
{
    const cal_injection_request *request = &self->request;
    self->model = cal_model_clone(request->plan->network->model);
    CAL_OWNED(cal_index) index = cal_index_create(self->model);
    CAL_AUTO const char **names = cal_alloc(request->site_count, sizeof(char *));
    size_t taps = 0;
    for (size_t i = 0; i < request->site_count; i++) {
        const char *name = tapped_tensor(request->plan, &request->sites[i], self->model, index);
        if (taps && names[taps - 1] == name)
            continue;
        self->first_site[taps] = i;
        names[taps++] = name;
    }
    self->first_site[taps] = request->site_count;
    CAL_TRY(cal_taps_insert(self->model, names, taps, err));
    /* A device would copy each tensor to the host and back. */
    cal_context on_cpu = *request->context;
    on_cpu.provider = &cal_provider_cpu;
    return cal_session_create(&on_cpu, self->model, NULL, &self->session, err);
}

cal_status cal_injection_create(const cal_injection_request *request, cal_injection **out,
                                cal_error *err)
{
    size_t count = request->site_count;
    CAL_OWNED(cal_injection) self = cal_alloc(1, sizeof *self);
    *self = (cal_injection){*request, .first_site = cal_alloc(count + 1, sizeof(size_t)),
                            .weights = cal_alloc(count, sizeof(cal_weight_error)),
                            .calls = cal_alloc(count, sizeof(double)), .surveying = true};
    for (size_t i = 0; i < count; i++)
        if (request->sites[i].unit)
            self->weights[i] = cal_weight_error_create(request->sites[i].unit);
    CAL_TRY(open_session(self, err));
    CAL_TRY(cal_injection_measure(self, 0, 0, &(double){0}, err));
    self->surveying = false;
    for (size_t i = 0; i < count; i++) {
        cal_rounding_site *site = &request->sites[i];
        site->own = site->unit ? cal_weight_error_finish(&self->weights[i])
                               : site->own / fmax(self->calls[i], 1);
    }
    *out = CAL_TAKE(self);
    return CAL_OK;
}

cal_status cal_injection_measure(cal_injection *injection, size_t first, size_t end, double *noise,
                                 cal_error *err)
{
    injection->first = first;
    injection->end = end;
    CAL_SCOPED(cal_verdict) verdict = {0};
    CAL_TRY(cal_judge_score_session(injection->request.judge, injection->session,
                                    &(cal_tap_sink){receive, injection}, injection->request.batches,
                                    &verdict, err));
    *noise = verdict.noise;
    return CAL_OK;
}
