/* The minimum cut of a directed graph, by Dinic's method. */
#pragma once

#include <stdbool.h>
#include <stddef.h>

enum { CAL_CUT_SOURCE, CAL_CUT_SINK, CAL_CUT_FIRST_NODE };

/* Zero but for `node_count`, which counts the source and the sink. */
typedef struct {
    size_t node_count;
    struct cal_cut_edge *edges;
    size_t edge_count;
} cal_cut;

void cal_cut_clear(cal_cut *cut);

/* The cost is paid if `from` ends on the source's side and `to` on the sink's. It may be infinite
 * as long as some cut is finite. */
void cal_cut_add(cal_cut *cut, size_t from, size_t to, double cost);

/* By node: whether it is on the source's side, which is as small as it can be. The caller frees the
 * array. The graph is spent. */
bool *cal_cut_solve(cal_cut *cut);
