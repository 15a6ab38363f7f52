#include "engine/search/assign.h"

#include "engine/base/cut.h"

#include <math.h>
#include <stdlib.h>

enum { MOST_FILLED = 64 };

void cal_assignment_clear(cal_assignment *assignment)
{
    free(assignment->picks);
    *assignment = (cal_assignment){0};
}

void cal_assignment_copy(const cal_menu *menu, cal_assignment *to, const cal_assignment *from)
{
    if (!to->picks)
        to->picks = cal_alloc(menu->unit_count, sizeof(cal_option *));
    for (size_t i = 0; i < menu->unit_count; i++)
        to->picks[i] = from->picks[i];
    to->total = from->total;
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

/* Chooses each unit's option for one side of the cut. */
typedef struct {
    const cal_menu *menu;
    const cal_price *rates;
    bool placed;
    const cal_option **picks; /* by unit; NULL for one that cannot be on this side */
} picker;

static double worth(const cal_option *option, const cal_price *rates)
{
    return option ? cal_price_worth(&option->price, rates) : INFINITY;
}

static bool is_offered(const cal_menu *menu, const cal_option *option)
{
    return !option->withdrawn && (menu->narrow_weights || !option->narrow);
}

/* Whether two layers can read one weight. */
static bool share_weight(const cal_option *a, const cal_option *b)
{
    if (a->form == CAL_FORM_FLOAT || b->form == CAL_FORM_FLOAT)
        return a->form == b->form;
    return a->weights.type == b->weights.type && a->weights.group_size == b->weights.group_size &&
           a->rotation == b->rotation;
}

/* Whether the first can read an input that is prepared as the second wants it. Takes NULL for any.
 */
static bool share_input(const cal_option *a, const cal_option *b)
{
    const cal_form_spec *form = cal_form_spec_of(a->form);
    if (!b || (!a->rotation && form->loads_floats))
        return true;
    return a->rotation == b->rotation && a->smoothed == b->smoothed &&
           (!form->input_rounding ||
            form->input_rounding == cal_form_spec_of(b->form)->input_rounding);
}

static bool can_be_placed(const cal_menu *menu, const cal_unit *unit)
{
    CAL_EACH (option, unit->options, unit->option_count)
        if (option->placed && is_offered(menu, option))
            return true;
    return false;
}

/* The unit's cheapest option that goes with `input` and with `weight`, either of which may be NULL.
 * A unit without a choice goes with any. */
static const cal_option *cheapest(const picker *self, const cal_unit *unit, const cal_option *input,
                                  const cal_option *weight)
{
    if (unit->option_count == 1)
        return unit->options;
    bool placed = self->placed && can_be_placed(self->menu, unit);
    const cal_option *best = NULL;
    CAL_EACH (option, unit->options, unit->option_count)
        if (option->placed == placed && is_offered(self->menu, option) &&
            (!weight || share_weight(option, weight)) && share_input(option, input) &&
            worth(option, self->rates) < worth(best, self->rates))
            best = option;
    return best;
}

/* What the units that share a weight are worth at least. With `keep`, it notes their picks. */
static double pick_tied(const picker *self, const cal_unit *first, const cal_option *input,
                        bool keep)
{
    const cal_option *weight = NULL;
    double least =
        first->next_tied ? INFINITY : worth(cheapest(self, first, input, NULL), self->rates);
    CAL_EACH (option, first->options, first->next_tied ? first->option_count : 0) {
        double sum = is_offered(self->menu, option) && share_input(option, input) ? 0 : INFINITY;
        for (const cal_unit *unit = first; unit && sum < least; unit = unit->next_tied)
            sum += worth(cheapest(self, unit, input, option), self->rates);
        weight = sum < least ? option : weight;
        least = fmin(sum, least);
    }
    for (const cal_unit *unit = first; unit && keep; unit = unit->next_tied)
        self->picks[unit - self->menu->units] = cheapest(self, unit, input, weight);
    return least;
}

/* Tries each way to prepare the input that the siblings share. */
static void pick_siblings(const picker *self, const cal_unit *first)
{
    const cal_option *best = NULL;
    double least = INFINITY;
    bool tried[CAL_MOST_ROTATION_SIDE + 1][CAL_INPUT_ROUNDINGS][2] = {0};
    for (const cal_unit *own = first; own && first->next_sibling; own = own->next_sibling) {
        CAL_EACH (input, own->options, own->option_count) {
            bool *seen = &tried[input->rotation][cal_form_spec_of(input->form)->input_rounding]
                               [input->smoothed];
            double sum = *seen ? INFINITY : 0;
            for (const cal_unit *unit = first; unit && sum < least; unit = unit->next_sibling)
                sum += pick_tied(self, unit, input, false);
            *seen = true;
            best = sum < least ? input : best;
            least = fmin(sum, least);
        }
    }
    for (const cal_unit *unit = first; unit; unit = unit->next_sibling)
        pick_tied(self, unit, best, true);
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

/* Adds what the unit gains by being placed. Tied units that have that choice make it together. */
static void add_unit(cal_cut *cut, const cal_menu *menu, const cal_unit *unit,
                     const cal_option **sides[2], const cal_price *rates)
{
    size_t number = (size_t)(unit - menu->units), node = CAL_CUT_FIRST_NODE + number;
    const cal_option **unplaced = &sides[false][number], **placed = &sides[true][number];
    if (!*unplaced)
        *unplaced = *placed ? *placed : unit->options;
    if (!*placed)
        *placed = *unplaced;
    bool either = (*unplaced)->placed != (*placed)->placed;
    double gain = either              ? worth(*unplaced, rates) - worth(*placed, rates)
                  : (*placed)->placed ? INFINITY
                                      : -INFINITY;
    cal_cut_add(cut, CAL_CUT_SOURCE, node, gain);
    cal_cut_add(cut, node, CAL_CUT_SINK, -gain);
    const cal_unit *next = unit->next_tied;
    while (either && next && !(next->option_count > 1 && can_be_placed(menu, next)))
        next = next->next_tied;
    if (either && next) {
        size_t other = CAL_CUT_FIRST_NODE + (size_t)(next - menu->units);
        cal_cut_add(cut, node, other, forbidden_worth);
        cal_cut_add(cut, other, node, forbidden_worth);
    }
}

cal_assignment cal_assign(const cal_menu *menu, cal_price rates)
{
    size_t count = menu->unit_count;
    CAL_AUTO const cal_option **picks = cal_alloc(2 * count, sizeof(cal_option *));
    const cal_option **sides[2] = {picks, picks + count};
    CAL_SCOPED(cal_cut) cut = {.node_count = CAL_CUT_FIRST_NODE + count};
    CAL_EACH (unit, menu->units, count) {
        for (int placed = 0; placed < 2 && !unit->follows && !unit->is_sibling; placed++)
            pick_siblings(&(picker){menu, &rates, placed, sides[placed]}, unit);
        add_unit(&cut, menu, unit, sides, &rates);
    }
    CAL_EACH (coupling, menu->couplings, menu->coupling_count)
        add_coupling(&cut, coupling, &rates);
    CAL_AUTO bool *placed = cal_cut_solve(&cut);
    cal_assignment assignment = {.picks = cal_alloc(count, sizeof(cal_option *))};
    CAL_EACH (first, menu->units, count) {
        /* A table follows the layer that shares it to whichever side that is on. */
        bool side = false;
        for (const cal_unit *unit = first; unit && !first->follows; unit = unit->next_tied)
            side |= placed[CAL_CUT_FIRST_NODE + (size_t)(unit - menu->units)];
        for (const cal_unit *unit = first; unit && !first->follows; unit = unit->next_tied) {
            size_t i = (size_t)(unit - menu->units);
            assignment.picks[i] = sides[side][i];
        }
    }
    cal_assignment_sum(menu, &assignment);
    return assignment;
}

void cal_assignment_fill(const cal_menu *menu, cal_assignment *assignment, cal_price rates,
                         double max_bytes)
{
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
                if (option->placed == now->placed && is_offered(menu, option) &&
                    share_input(option, unit->next_sibling || unit->is_sibling ? now : NULL) &&
                    added <= left && gain > best_gain) {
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

bool cal_assignment_has_few_bits(const cal_menu *menu, const cal_assignment *assignment)
{
    for (size_t i = 0; i < menu->unit_count; i++)
        if (menu->units[i].study && assignment->picks[i]->form != CAL_FORM_FLOAT &&
            cal_qtype_stored_bits(assignment->picks[i]->weights.type) < 8)
            return true;
    return false;
}
