#include "engine/search/assign.h"

#include "engine/base/cut.h"

#include <math.h>
#include <stdlib.h>

enum { ANY_GRID = -1, MOST_FILLED = 256 };

void cal_assignment_clear(cal_assignment *assignment)
{
    free(assignment->picks);
    *assignment = (cal_assignment){0};
}

void cal_assignment_take(cal_assignment *to, cal_assignment *from)
{
    free(to->picks);
    *to = *from;
    *from = (cal_assignment){0};
}

static bool is_paid(const cal_coupling *coupling, const cal_assignment *assignment)
{
    bool placed = !coupling->placed_count, unplaced = !coupling->unplaced_count;
    CAL_EACH (unit, coupling->placed, coupling->placed_count)
        placed |= assignment->picks[*unit]->placed;
    CAL_EACH (unit, coupling->unplaced, coupling->unplaced_count)
        unplaced |= !assignment->picks[*unit]->placed;
    return placed && unplaced;
}

void cal_assignment_sum(const cal_menu *menu, cal_assignment *assignment)
{
    assignment->total = menu->fixed;
    CAL_EACH (pick, assignment->picks, menu->unit_count)
        cal_price_add(&assignment->total, &(*pick)->price, 1);
    CAL_EACH (coupling, menu->couplings, menu->coupling_count)
        cal_price_add(&assignment->total, &coupling->price, is_paid(coupling, assignment));
}

cal_assignment cal_assign_first(const cal_menu *menu)
{
    cal_assignment assignment = {.picks = cal_alloc(menu->unit_count, sizeof(cal_option *))};
    for (size_t i = 0; i < menu->unit_count; i++)
        assignment.picks[i] = menu->units[i].options;
    cal_assignment_sum(menu, &assignment);
    return assignment;
}

/* Tied layers share their weights if these agree. */
static int64_t grid_of(const cal_option *option)
{
    return option->form == CAL_FORM_FLOAT
               ? 0
               : (option->weights.group_size * 64 + option->weights.type->dtype) * 64 +
                     cal_qtype_stored_bits(option->weights.type);
}

/* The unit's cheapest option on one side of the cut, or NULL. */
static const cal_option *cheapest(const cal_unit *unit, bool placed, int64_t grid,
                                  const cal_price *rates)
{
    const cal_option *best = NULL;
    CAL_EACH (option, unit->options, unit->option_count)
        if (option->placed == placed && !option->withdrawn &&
            (grid == ANY_GRID || unit->option_count == 1 || grid_of(option) == grid) &&
            (!best ||
             cal_price_worth(&option->price, rates) < cal_price_worth(&best->price, rates)))
            best = option;
    return best;
}

static double worth(const cal_option *option, const cal_price *rates)
{
    return option ? cal_price_worth(&option->price, rates) : INFINITY;
}

static int64_t choose_grid(const cal_unit *first, const cal_price *rates)
{
    int64_t best = ANY_GRID;
    double least = INFINITY;
    CAL_EACH (option, first->options, first->next_tied ? first->option_count : 0) {
        int64_t grid = grid_of(option);
        double sum = 0;
        for (const cal_unit *unit = first; unit; unit = unit->next_tied)
            sum += fmin(worth(cheapest(unit, true, grid, rates), rates),
                        worth(cheapest(unit, false, grid, rates), rates));
        if (sum < least) {
            least = sum;
            best = grid;
        }
    }
    return best;
}

/* One node that stands for any of the units: it is on their side as soon as one of them is. */
static size_t any_of(cal_cut *cut, const size_t *units, size_t count, bool placed)
{
    if (count == 1)
        return CAL_CUT_FIRST_NODE + *units;
    size_t node = cut->node_count++;
    CAL_EACH (unit, units, count)
        cal_cut_add(cut, placed ? CAL_CUT_FIRST_NODE + *unit : node,
                    placed ? node : CAL_CUT_FIRST_NODE + *unit, INFINITY);
    return node;
}

/* Finite, so that a recipe that names both sides of a forbidden coupling still has a cut. */
static const double forbidden_worth = 1e9;

static void add_coupling(cal_cut *cut, const cal_coupling *coupling, const cal_price *rates)
{
    if (!coupling->placed_count)
        return;
    size_t from = any_of(cut, coupling->placed, coupling->placed_count, true);
    size_t to = coupling->unplaced_count
                    ? any_of(cut, coupling->unplaced, coupling->unplaced_count, false)
                    : CAL_CUT_SINK;
    cal_cut_add(cut, from, to,
                coupling->forbidden ? forbidden_worth : cal_price_worth(&coupling->price, rates));
}

cal_assignment cal_assign(const cal_menu *menu, cal_price rates)
{
    CAL_AUTO const cal_option *(*sides)[2] = cal_alloc(menu->unit_count, sizeof *sides);
    CAL_SCOPED(cal_cut) cut = {.node_count = CAL_CUT_FIRST_NODE + menu->unit_count};
    CAL_EACH (first, menu->units, menu->unit_count) {
        int64_t grid = first->follows ? ANY_GRID : choose_grid(first, &rates);
        for (const cal_unit *unit = first; unit && !first->follows; unit = unit->next_tied) {
            size_t number = (size_t)(unit - menu->units);
            const cal_option **own = sides[number];
            own[false] = cheapest(unit, false, grid, &rates);
            own[true] = cheapest(unit, true, grid, &rates);
            if (!own[false] && !own[true])
                own[unit->options->placed] = unit->options;
            double gain = worth(own[false], &rates) - worth(own[true], &rates);
            cal_cut_add(&cut, CAL_CUT_SOURCE, CAL_CUT_FIRST_NODE + number, gain);
            cal_cut_add(&cut, CAL_CUT_FIRST_NODE + number, CAL_CUT_SINK, -gain);
        }
    }
    CAL_EACH (coupling, menu->couplings, menu->coupling_count)
        add_coupling(&cut, coupling, &rates);
    CAL_AUTO bool *placed = cal_cut_solve(&cut);
    cal_assignment assignment = {.picks = cal_alloc(menu->unit_count, sizeof(cal_option *)),
                                 .rates = rates};
    for (size_t i = 0; i < menu->unit_count; i++)
        assignment.picks[i] = sides[i][placed[CAL_CUT_FIRST_NODE + i]];
    cal_assignment_sum(menu, &assignment);
    return assignment;
}

void cal_assignment_fill(const cal_menu *menu, cal_assignment *assignment, double max_bytes)
{
    cal_price rates = assignment->rates;
    rates.bytes = 0;
    for (int step = 0; step < MOST_FILLED; step++) {
        const cal_option *best = NULL, **replaced = NULL;
        double best_gain = 0, left = max_bytes - assignment->total.bytes;
        for (size_t i = 0; i < menu->unit_count; i++) {
            const cal_unit *unit = &menu->units[i];
            const cal_option *now = assignment->picks[i];
            CAL_EACH (option, unit->options,
                      unit->follows || unit->next_tied ? 0 : unit->option_count) {
                double added = option->price.bytes - now->price.bytes;
                double gain = (worth(now, &rates) - worth(option, &rates)) / fmax(added, 1);
                if (option->placed == now->placed && !option->withdrawn && added <= left &&
                    gain > best_gain) {
                    best_gain = gain;
                    best = option;
                    replaced = &assignment->picks[i];
                }
            }
        }
        if (!best)
            return;
        cal_price_add(&assignment->total, &(*replaced)->price, -1);
        cal_price_add(&assignment->total, &best->price, 1);
        *replaced = best;
    }
}

bool cal_assignments_agree(const cal_menu *menu, const cal_assignment *a, const cal_assignment *b)
{
    for (size_t i = 0; i < menu->unit_count; i++)
        if (a->picks[i] != b->picks[i] && (menu->units[i].layer || menu->any_form))
            return false;
    return true;
}

bool cal_assignment_quantizes(const cal_menu *menu, const cal_assignment *assignment)
{
    for (size_t i = 0; i < menu->unit_count; i++)
        if (menu->units[i].layer && assignment->picks[i]->form != CAL_FORM_FLOAT)
            return true;
    return false;
}
