#include "engine/base/cut.h"
#include "engine/base/memory.h"
#include "engine/base/random.h"

#include <math.h>
#include <setjmp.h>
#include <stdarg.h>
#include <stdlib.h>

#include <cmocka.h>

enum { SEED = 1970, TRIALS = 300, NODES = 11, EDGES = 30, CHAIN = 200000 };

typedef struct {
    size_t from, to;
    double cost;
} arc;

/* Bit i of `sides` is set for a node on the source's side. */
static double cost_of(const arc *links, unsigned sides)
{
    double sum = 0;
    CAL_EACH (it, links, EDGES)
        sum += (sides >> it->from & 1) && !(sides >> it->to & 1) ? it->cost : 0;
    return sum;
}

static void no_other_cut_costs_less(void **state)
{
    (void)state;
    uint64_t seed = SEED;
    for (int trial = 0; trial < TRIALS; trial++) {
        arc links[EDGES];
        CAL_SCOPED(cal_cut) cut = {.node_count = NODES};
        CAL_EACH (it, links, EDGES) {
            it->from = cal_random_next(&seed) % NODES;
            it->to = cal_random_next(&seed) % NODES;
            it->cost = (double)(cal_random_next(&seed) % 1000) / 7;
            if (it->from != CAL_CUT_SOURCE && it->cost > 130)
                it->cost = INFINITY;
            cal_cut_add(&cut, it->from, it->to, it->cost);
        }
        CAL_AUTO bool *sides = cal_cut_solve(&cut);
        unsigned found = 0;
        for (unsigned node = 0; node < NODES; node++)
            found |= (unsigned)sides[node] << node;
        assert_true(sides[CAL_CUT_SOURCE] && !sides[CAL_CUT_SINK]);
        for (unsigned rest = 0; rest < 1U << (NODES - CAL_CUT_FIRST_NODE); rest++)
            assert_true(cost_of(links, found) <=
                        cost_of(links, rest << CAL_CUT_FIRST_NODE | 1U << CAL_CUT_SOURCE) + 1e-9);
    }
}

static void a_long_chain_is_cut_at_its_weakest_link(void **state)
{
    (void)state;
    CAL_SCOPED(cal_cut) cut = {.node_count = CHAIN};
    cal_cut_add(&cut, CAL_CUT_SOURCE, CAL_CUT_FIRST_NODE, 2);
    for (size_t node = CAL_CUT_FIRST_NODE; node < CHAIN; node++)
        cal_cut_add(&cut, node, node + 1 < CHAIN ? node + 1 : CAL_CUT_SINK, node == 777 ? 1 : 2);
    CAL_AUTO bool *sides = cal_cut_solve(&cut);
    assert_true(sides[777] && !sides[778]);
}

int main(void)
{
    print_message("seed %d\n", SEED);
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(no_other_cut_costs_less),
        cmocka_unit_test(a_long_chain_is_cut_at_its_weakest_link),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
