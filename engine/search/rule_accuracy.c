/* An accuracy budget: the cheapest model that meets it on the budget's own data set. The rate of
 * noise is raised step by step, and the steps are bisected with real trials. */
#include "engine/base/json.h"
#include "engine/search/search.h"

#include <math.h>
#include <stdlib.h>

static const double first_rate = 0.01, rate_step = 1.08;
enum { RATE_STEPS = 340 };

typedef struct {
    cal_assignment *items; /* ever more accurate */
    size_t count;
} ladder;

static void ladder_clear(ladder *self)
{
    CAL_EACH (step, self->items, self->count)
        cal_assignment_clear(step);
    free(self->items);
}

static ladder ladder_above(const cal_menu *menu, const cal_assignment *start)
{
    ladder self = {0};
    cal_price rates = cal_search_base_rates(menu, &start->total);
    double noise = start->total.noise;
    for (int step = 0; step < RATE_STEPS; step++) {
        rates.noise = first_rate * pow(rate_step, step);
        cal_assignment next = cal_assign(menu, rates);
        if (next.total.noise < noise && cal_assignment_quantizes(menu, &next)) {
            noise = next.total.noise;
            next.rates.time_ns = 0; /* every smoothing Mul stays */
            CAL_PUSH(self.items, self.count, next);
        } else {
            cal_assignment_clear(&next);
        }
    }
    return self;
}

typedef struct {
    cal_search *search;
    cal_judge *judge;
    double max_drop;
    json_t *outcome;
} budget;

static bool meets(const budget *self, const cal_verdict *verdict)
{
    return verdict->drop <= self->max_drop + 1e-12;
}

/* Finds the lowest step that meets the budget, or gives `steps->count`. */
static cal_status bisect(const budget *self, const ladder *steps, size_t *enough, cal_trial *found,
                         cal_error *err)
{
    double least_drop = INFINITY;
    size_t first = 0;
    for (*enough = steps->count; first < *enough;) {
        size_t next = CAL_MIN(2 * first, (first + *enough) / 2);
        cal_progress(self->search->builder->inputs->context, "meeting the accuracy budget", first,
                     steps->count);
        CAL_SCOPED(cal_trial) trial = {0};
        CAL_TRY(cal_search_try(self->search, &steps->items[next], self->judge, &trial, err));
        least_drop = fmin(least_drop, trial.verdict.drop);
        if (meets(self, &trial.verdict)) {
            *enough = next;
            cal_trial_swap(found, &trial);
        } else {
            first = next + 1;
        }
    }
    if (!found->plan && isfinite(least_drop))
        json_object_set_new(self->outcome, "least_drop", cal_json_number(least_drop));
    return CAL_OK;
}

static cal_status climb(const budget *self, cal_error *err)
{
    cal_search *search = self->search;
    const cal_inputs *inputs = search->builder->inputs;
    CAL_SCOPED(ladder) steps = ladder_above(search->menu, &search->chosen);
    CAL_SCOPED(cal_trial) found = {0};
    size_t enough = 0;
    CAL_TRY(bisect(self, &steps, &enough, &found, err));
    if (enough == steps.count)
        return CAL_OK;
    double bytes = 0;
    CAL_TRY(cal_trial_size_bytes(&found, &bytes, err));
    if (bytes > cal_search_max_bytes(inputs)) {
        json_object_set_new(self->outcome, "needed_bytes", json_integer((json_int_t)bytes));
        return CAL_OK;
    }
    json_object_update(self->outcome, found.verdict.details);
    json_object_set_new(self->outcome, "met", json_true());
    json_object_set_new(self->outcome, "restored",
                        cal_spell_changes(search->menu, &search->chosen, &steps.items[enough]));
    cal_search_accept(search, &steps.items[enough], &found);
    return search->judge ? cal_trial_score(inputs->context, search->judge, &search->result, err)
                         : CAL_OK;
}

cal_status cal_search_accuracy(cal_search *search, cal_error *err)
{
    const cal_inputs *inputs = search->builder->inputs;
    const cal_accuracy *asked = &inputs->asked.accuracy;
    CAL_SCOPED(cal_samples) samples = {0};
    CAL_TRY(cal_replay_load_accuracy(inputs, search->findings->warnings, &samples, err));
    CAL_OWNED(cal_judge) judge = NULL;
    CAL_TRY(cal_judge_create(inputs->context, inputs->prepared->model, &samples, &asked->metric,
                             &judge, err));
    CAL_SCOPED(cal_verdict) before = {0};
    CAL_TRY(cal_plan_score(inputs->context, judge, search->result.plan, &before, err));
    CAL_TRY(cal_verdict_check_labels(&before, asked->max_drop, err));

    budget self = {search, judge, asked->max_drop, NULL};
    json_decref(search->accuracy);
    search->accuracy = self.outcome =
        json_pack("{s:b, s:f, s:o, s:[]}", "met", meets(&self, &before), "max_drop",
                  asked->max_drop, "drop_before", cal_json_number(before.drop), "restored");
    json_object_update_missing(self.outcome, before.details);
    return meets(&self, &before) || !search->has_noise ? CAL_OK : climb(&self, err);
}
