/* The search for the recipe that serves a job's goal best.
 *
 * Every layer has options: a form, a type for its weight, and an input that is plain, smoothed or
 * rotated. An option has a price in time, bytes and noise at the model's outputs, and prices add up
 * (menu.h). Given exchange rates between the three, a minimum cut finds the cheapest options for
 * all layers at once (assign.h). Raising the rate of noise step by step gives a ladder of ever more
 * accurate plans, and each goal picks a rung of it (ladder.h). The steps are:
 *
 *   1. Start from the fastest plan, but for the dense layers whose inputs the samples show to need
 *      a rotation or a scale for each row. Their noise is estimated (noise.h).
 *   2. Try the refinements that change what tensors hold, or their ranges (refinements.c).
 *   3. Measure how much of each rounding's error reaches the outputs (reach.h), unless that is
 *      dear and the start came out as it was estimated to.
 *   4. Try the rung that the default or a size budget likes best. If it is much noisier than it
 *      was priced, correct the prices and choose again.
 *   5. Try the refinements that depend on the whole plan.
 *   6. For a budget of speed or accuracy, bisect the ladder with trials (budgets.c).
 *
 * These stay true:
 *
 *   - A trial is a recipe, built the ordinary way, so the report's recipe gives the same bytes.
 *   - Only cal_search_try() replaces the result, and only with a model that it has measured.
 *   - Layers that share a weight move together, and layers that share an input treat it alike.
 *   - Effort is counted in priced time and in weights. Only `speed` and `tune` read a clock.
 *   - Nothing here knows a kind of model, beyond that one which generates text is also priced for
 *     decoding, and may have a scale that depends on its batch.
 *   - The frontier is drawn when the result is settled, so asking for it changes nothing. */
#pragma once

#include "engine/builder/findings.h"
#include "engine/check/judge.h"
#include "engine/search/ladder.h"

/* A model whose quality_db reaches this has too little noise to be worth another trial. */
#define CAL_EXACT_DB 50.0

/* What a trial has to meet to become the result. A zero asks for nothing. */
typedef struct {
    double most_bytes, least_speedup;
    double most_noise_ratio; /* to the result's noise */
    bool on_all_samples;     /* and on the training samples too, if samples differ in noise */
    cal_judge *budget;       /* the drop on its samples has to stay within the recipe's */
} cal_demands;

/* What a trial showed. It ends at the first demand that it misses, and the rest is then zero. */
typedef struct {
    bool kept;
    double bytes, speedup, drop;
    double noise, gain_db; /* on the judged samples, and over the result before */
} cal_showing;

/* What has been measured of a trial besides its verdict. Zero is nothing. */
typedef struct {
    cal_noises noises;
    cal_verdict on_all_samples, on_budget;
    json_t *latency;
} cal_measures;

typedef struct {
    cal_builder *builder;
    cal_findings *findings;
    bool is_large;           /* as engine/builder/survey.h has it */
    cal_judge *judge;        /* NULL without samples */
    cal_judge *judge_of_all; /* of the training samples too; made when it is first needed */
    cal_timing *timing;      /* of the float model, if that was taken ahead of the check */
    cal_workload workload;
    cal_plan *asked;       /* the placement of the user's recipe */
    double integer_time;   /* multiplies the price of integer kernels */
    cal_trial priced;      /* the start without its weights: the plan of the menu */
    cal_menu *menu;        /* its noise is in step with the result's */
    bool may_gain;         /* that noise says more than the estimate that the start was chosen by */
    bool is_thorough;      /* that noise was measured, even where there is little */
    double byte_cap;       /* on the menu's bytes, under which a model meets the size budget */
    cal_assignment chosen; /* on the menu */
    cal_trial result;      /* of that; its verdict is on the judge's samples */
    cal_measures measures; /* of the result */
    json_t *accuracy;      /* the outcome of that budget, for the report; NULL without one */
} cal_search;

void cal_search_clear(cal_search *search);

/* Checks the recipe and makes the judge, for a search that is zero but for the builder and the
 * findings. */
cal_status cal_search_open(cal_search *search, cal_error *err);

/* Steps 1 to 3. */
cal_status cal_search_start(cal_search *search, cal_error *err);
/* Steps 4 to 6. `anew` gives up the result, which has options that were withdrawn since. */
cal_status cal_search_settle(cal_search *search, bool anew, cal_error *err);

/* [{size_bytes, speedup, sqnr_db, estimated, recipe}], from the least accurate to the most.
 * `measured` has those fields for the search's result, and takes its place among them. */
cal_status cal_search_frontier(cal_search *search, json_t *measured, json_t **out, cal_error *err);

/* [{what, share}]: where the result spends its time, by the prices, from the largest share down. */
json_t *cal_search_time_shares(const cal_search *search);

/* The rest is for the files of the search. */

/* Builds the recipe and measures it. It becomes the result if it meets the demands. */
cal_status cal_search_try(cal_search *search, const cal_recipe *recipe, cal_demands demands,
                          cal_showing *out, cal_error *err);
/* The same for an assignment on the search's menu, which then becomes the chosen one. */
cal_status cal_search_try_assignment(cal_search *search, const cal_assignment *assignment,
                                     cal_demands demands, cal_showing *out, cal_error *err);
/* Scores a plan that need not become the result. `race` may be NULL. */
cal_status cal_search_score(const cal_search *search, cal_judge *judge, const cal_plan *plan,
                            cal_race *race, cal_verdict *out, cal_error *err);
/* The verdict to report of a trial. Where a few samples hold most of the noise, as in a detector,
 * that is the one on all samples, which is put in *on_all_samples unless it is there already. */
cal_status cal_search_verdict(cal_search *search, const cal_trial *trial,
                              cal_verdict *on_all_samples, const cal_verdict **out, cal_error *err);
cal_status cal_trial_size_bytes(const cal_trial *trial, double *out, cal_error *err);
void cal_measures_clear(cal_measures *measures);

/* Steps 2 and 5. Each records its decisions. */
typedef enum { CAL_BEFORE_FORMS, CAL_AFTER_FORMS } cal_refinement_stage;
cal_status cal_search_refine(cal_search *search, cal_refinement_stage stage, cal_error *err);
/* The recipe with the plain choice for each refinement that it leaves open. */
cal_recipe cal_search_unrefined(const cal_search *search, const cal_recipe *recipe);
bool cal_refinements_are_open(const cal_recipe *recipe);

/* Step 3, and whether a trial is worth its time if it can only help the layers with stored scales.
 */
cal_status cal_search_measure_noise(cal_search *search, bool thorough, cal_error *err);
bool cal_search_stakes_much_on_ranges(const cal_search *search);
/* Whether so many more runs of the model on a batch add little to the job. */
bool cal_search_affords(const cal_search *search, double runs);

/* The start's assignment, on a menu that the caller frees after it. */
cal_status cal_search_first(cal_search *search, cal_menu **menu, cal_assignment *out,
                            cal_error *err);
/* Sets integer_time by timing the starts that several values of it lead to. */
cal_status cal_search_tune(cal_search *search, cal_error *err);
/* Step 6. */
cal_status cal_search_meet_speed(cal_search *search, cal_error *err);
cal_status cal_search_meet_accuracy(cal_search *search, cal_error *err);
/* The recipe's size budget; infinite without one. */
double cal_search_max_bytes(const cal_search *search);
