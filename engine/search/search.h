/* The one search over forms. It prices every layer's options, and takes those that are worth least
 * at some exchange rates between time, bytes and noise. The default, a collapse and the budgets
 * differ only in how they set those rates. Each result is then built and scored for real. */
#pragma once

#include "engine/builder/findings.h"
#include "engine/check/latency.h"
#include "engine/search/spell.h"
#include "engine/search/trial.h"

typedef struct {
    cal_builder *builder;
    cal_findings *findings;
    cal_judge *judge;   /* NULL without samples */
    cal_timing *timing; /* of the float model, if that was taken ahead of the check */
    cal_workload workload;
    cal_plan *asked;     /* the placement of the user's recipe */
    double integer_time; /* multiplies the price of integer kernels */
    cal_menu *menu;
    bool has_noise;        /* the menu has */
    bool bias_is_untried;  /* it is corrected so that its bytes count, until the size is settled */
    cal_assignment chosen; /* on the menu */
    cal_trial result;      /* of that; its verdict is on the judge's samples */
    json_t *accuracy;      /* the outcome of that budget, for the report; NULL without one */
} cal_search;

void cal_search_clear(cal_search *search);

/* Takes a search that is zero but for the builder and the findings. Its result is the fastest plan,
 * or the one that the recipe dictates, with the refinements settled and the menu priced. */
cal_status cal_search_start(cal_search *search, cal_error *err);

/* Moves to the result that the recipe's budgets, or the default, ask for. */
cal_status cal_search_settle(cal_search *search, cal_error *err);

/* For the rules. */

/* The menu of the user's recipe, with time and bytes alone, and the fastest assignment on it. */
cal_menu *cal_search_first_menu(const cal_search *search, double integer_time);
cal_assignment cal_search_fastest(const cal_menu *menu);

/* Builds an assignment on the search's menu, and scores it if there is a judge. */
cal_status cal_search_try(const cal_search *search, const cal_assignment *assignment,
                          cal_judge *judge, cal_trial *out, cal_error *err);
/* Takes over both as the search's own. */
void cal_search_accept(cal_search *search, cal_assignment *assignment, cal_trial *trial);

/* The rates at which only the noise's is left to set, and is zero. */
cal_price cal_search_base_rates(const cal_menu *menu, const cal_price *total);

cal_status cal_search_default(cal_search *search, cal_error *err);
cal_status cal_search_size(cal_search *search, cal_error *err);
cal_status cal_search_accuracy(cal_search *search, cal_error *err);

/* The smallest assignment, and the most accurate that fits, or the smallest if none does. */
cal_assignment cal_search_smallest(const cal_menu *menu);
cal_assignment cal_search_within(const cal_menu *menu, double max_bytes);
/* Settles the refinements of a start that is over the size budget, which trials would misjudge. */
void cal_search_expect_fewer_bits(cal_search *search, cal_recipe *start);
/* The recipe's size budget; infinite without one. */
double cal_search_max_bytes(const cal_inputs *inputs);

/* Sets integer_time by timing the plans that several values of it lead to. */
cal_status cal_search_tune(cal_search *search, cal_error *err);

/* [{size_bytes, speedup, sqnr_db, estimated, recipe}], from the smallest to the most accurate.
 * `measured` has those fields for the search's result, and takes its place among them. */
cal_status cal_search_frontier(const cal_search *search, json_t *measured, json_t **out,
                               cal_error *err);
