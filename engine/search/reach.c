/* Small errors add up, so one run measures a whole stretch of the graph. The loudest stretch is
 * halved again and again, for as long as it matters and the runs last. Within a stretch, the noise
 * is shared out by each rounding's own error. */
#include "engine/search/reach.h"

#include "engine/search/injection.h"
#include "engine/search/ladder.h"
#include "engine/search/noise.h"

#include <math.h>
#include <stdlib.h>

/* The runs are counted out by the fitted batches or by their priced time, never by the clock. */
static const double runs_per_fitted_batch = 1.5, least_time_ns = 0.15e9, thorough_runs = 6;
enum { WANTED_PROBES = 20, LEAST_PROBES = 8, MOST_PROBES = 64, MOST_BATCHES = 16 };

/* A stretch is left whole once all its noise is worth less than this share of the time. Where no
 * layer has a range from the fits, a remedy for one is nearly free, and less is worth finding. */
static const double least_worth = 0.02, least_unplaced_worth = 0.008;
static const double quiet_noise = 2e-3;
/* Beyond this, errors no longer add up. */
static const double linear_noise = 0.03;
/* The judged samples helped to set the ranges, so they show none of the clipping of new data. */
static const double unseen_clipping = 1.15;

typedef struct {
    size_t first, end;
    double noise;
} stretch;

typedef struct {
    cal_rounding_site *sites;
    size_t site_count;
    stretch *stretches;
    size_t stretch_count;
    double *noises; /* by site */
} survey;

static void survey_clear(survey *self)
{
    free(self->sites);
    free(self->stretches);
    free(self->noises);
}

/* Only a measurement shows what a scale found at run time does to an input that was not studied. */
static bool rounds_unstudied_input(const cal_unit *unit, const cal_option *option)
{
    return !unit->study && cal_form_spec_of(option->form)->input_rounding == CAL_INPUT_ONE_SCALE;
}

static bool may_round_weight(const cal_unit *unit)
{
    return unit->layer && unit->layer->weight && !unit->layer->obstacle &&
           cal_is_activation(unit->layer->result) &&
           (unit->option_count > 1 || unit->options->form != CAL_FORM_FLOAT);
}

static void list_sites(const cal_menu *menu, const cal_plan *plan, survey *self)
{
    const cal_index *index = plan->network->index;
    CAL_AUTO cal_rounding_site(*found)[2] = cal_alloc(index->value_count, sizeof *found);
    CAL_EACH (unit, menu->units, menu->unit_count) {
        const cal_layer *layer = unit->layer;
        if (may_round_weight(unit))
            found[layer->result->id][0] = (cal_rounding_site){.unit = unit, .value = layer->result};
        CAL_EACH (option, unit->options, unit->option_count)
            if (rounds_unstudied_input(unit, option))
                found[layer->input->id][1] = (cal_rounding_site){.value = layer->input};
    }
    CAL_EACH (coupling, menu->couplings, menu->coupling_count) {
        const cal_value *value = coupling->rounded;
        if (value)
            found[value->id][1] = (cal_rounding_site){
                .value = value, .quantizer = plan->scales->quantizers[value->id]};
    }
    CAL_EACH (pair, found, index->value_count)
        for (size_t i = 0; i < 2; i++)
            if ((*pair)[i].value)
                CAL_PUSH(self->sites, self->site_count, (*pair)[i]);
    self->noises = cal_alloc(self->site_count, sizeof *self->noises);
}

static double own_error(const cal_rounding_site *site)
{
    return site->own + 1e-12;
}

static double own_errors(const survey *self, size_t first, size_t end)
{
    double sum = 0;
    for (size_t i = first; i < end; i++)
        sum += own_error(&self->sites[i]);
    return sum;
}

static double least_worth_of(const cal_menu *menu)
{
    CAL_EACH (unit, menu->units, menu->unit_count)
        if (unit->options->placed)
            return least_worth;
    return least_unplaced_worth;
}

/* NULL when none is worth halving. */
static stretch *loudest(const survey *self, bool thorough, double least)
{
    stretch *best = NULL;
    double unsorted = 0;
    CAL_EACH (it, self->stretches, self->stretch_count) {
        if (it->end - it->first < 2)
            continue;
        unsorted += it->noise;
        if (!best || it->noise > best->noise)
            best = it;
    }
    return best && (thorough || best->noise * cal_noise_worth(unsorted) > least) ? best : NULL;
}

/* Splits where the sites' own errors balance, which soon sets a very large one apart. */
static size_t middle_of(const survey *self, const stretch *whole)
{
    double half = own_errors(self, whole->first, whole->end) / 2, sum = 0;
    size_t middle = whole->first + 1;
    for (; middle + 1 < whole->end; middle++) {
        sum += own_error(&self->sites[middle - 1]);
        if (sum + own_error(&self->sites[middle]) / 2 >= half)
            break;
    }
    return middle;
}

static cal_status halve(survey *self, cal_injection *injection, stretch *left, size_t *probes,
                        cal_error *err)
{
    stretch right = {middle_of(self, left), left->end, left->noise};
    double whole = left->noise;
    left->end = right.first;
    CAL_TRY(cal_injection_measure(injection, left->first, left->end, &left->noise, err));
    ++*probes;
    right.noise -= left->noise;
    if (whole > linear_noise || right.noise < 0.25 * whole) {
        CAL_TRY(cal_injection_measure(injection, right.first, right.end, &right.noise, err));
        ++*probes;
    }
    CAL_PUSH(self->stretches, self->stretch_count, right);
    return CAL_OK;
}

static cal_status probe(const cal_reach_request *request, const cal_menu *menu, survey *self,
                        cal_error *err)
{
    const cal_inputs *inputs = request->builder->inputs;
    const cal_replay *replay = &request->builder->replay;
    double per_batch = (double)cal_samples_total(&replay->samples) / (double)replay->samples.count;
    double fitted = inputs->stats ? (double)cal_stats_samples(inputs->stats) / per_batch : 0;
    double effort = request->thorough ? thorough_runs : 1;
    /* Where little is at stake, a rough look is enough. */
    if (!request->thorough && request->noise < quiet_noise)
        effort /= 2;
    double runs = effort * fmax(runs_per_fitted_batch * fmin(fitted, (double)replay->samples.count),
                                least_time_ns / fmax(menu->float_time_ns, 1));
    double wanted_probes = request->thorough ? 2 * WANTED_PROBES : WANTED_PROBES;
    size_t batches = (size_t)fmax(
        fmin(runs / wanted_probes, (double)CAL_MIN(replay->judged.count, MOST_BATCHES)), 1);
    size_t most =
        (size_t)fmin(fmax(runs / (double)batches, effort * LEAST_PROBES), effort * MOST_PROBES);

    cal_injection_request wanted = {inputs->context, request->judge, batches,
                                    request->plan,   self->sites,    self->site_count};
    CAL_OWNED(cal_injection) injection = NULL;
    CAL_TRY(cal_injection_create(&wanted, &injection, err));
    CAL_PUSH(self->stretches, self->stretch_count, (stretch){0, self->site_count, 0});
    CAL_TRY(cal_injection_measure(injection, 0, self->site_count, &self->stretches->noise, err));
    stretch *next = NULL;
    for (size_t probes = 1; (next = loudest(self, request->thorough, least_worth_of(menu))) &&
                            probes < most * (next->noise > linear_noise ? 3 : 1);) {
        cal_progress(inputs->context, "finding the layers that lose most", CAL_MIN(probes, most),
                     most);
        CAL_TRY(halve(self, injection, next, &probes, err));
    }
    CAL_EACH (it, self->stretches, self->stretch_count) {
        double all = own_errors(self, it->first, it->end);
        for (size_t i = it->first; i < it->end; i++)
            self->noises[i] = it->noise * own_error(&self->sites[i]) / all;
    }
    return CAL_OK;
}

/* What the roundings at one tensor add to the outputs. */
typedef struct {
    double of_layer, of_input;
} tensor_noise;

static void price_unit(const cal_menu *menu, const tensor_noise *noises, cal_unit *unit)
{
    const cal_layer *layer = unit->layer;
    const cal_network *network = menu->float_model->network;
    double reach = noises[layer->result->id].of_layer / cal_noise_of_probe(unit, NULL).error *
                   (double)cal_network_layer_count(network, unit->op);
    double input = layer->input ? noises[layer->input->id].of_input / cal_input_readers(layer) : 0;
    CAL_EACH (option, unit->options, unit->option_count) {
        option->price.noise = reach * option->weight_error;
        if (rounds_unstudied_input(unit, option))
            option->price.noise += input;
        else if (!option->placed)
            option->price.noise += reach * option->input_error;
        else if (unit->site && unit->site->mul && !option->smoothed)
            option->price.noise += (unit->site->gain - 1) * input;
        if (!isfinite(option->price.noise))
            option->price.noise = 0;
    }
}

cal_status cal_reach_measure(const cal_reach_request *request, cal_menu *menu, cal_error *err)
{
    CAL_SCOPED(survey) self = {0};
    list_sites(menu, request->plan, &self);
    if (!self.site_count)
        return CAL_OK;
    CAL_TRY(probe(request, menu, &self, err));
    CAL_AUTO tensor_noise *noises =
        cal_alloc(request->plan->network->index->value_count, sizeof *noises);
    for (size_t i = 0; i < self.site_count; i++) {
        tensor_noise *own = &noises[self.sites[i].value->id];
        *(self.sites[i].unit ? &own->of_layer : &own->of_input) = self.noises[i];
    }
    CAL_EACH (unit, menu->units, menu->unit_count)
        if (may_round_weight(unit))
            price_unit(menu, noises, unit);
    CAL_EACH (coupling, menu->couplings, menu->coupling_count)
        if (coupling->rounded)
            coupling->price.noise =
                unseen_clipping * coupling->noise_share * noises[coupling->rounded->id].of_input;
    return CAL_OK;
}
