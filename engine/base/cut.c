#include "engine/base/cut.h"

#include "engine/base/memory.h"

#include <math.h>
#include <stdint.h>
#include <stdlib.h>
#include <string.h>

#define NONE SIZE_MAX

/* Edges come in pairs, so `id ^ 1` runs the other way. */
typedef struct cal_cut_edge {
    size_t to, next; /* `next` leaves the same node */
    double room;
} edge;

void cal_cut_clear(cal_cut *cut)
{
    free(cut->edges);
}

void cal_cut_add(cal_cut *cut, size_t from, size_t to, double cost)
{
    if (!(cost > 0))
        return;
    CAL_PUSH(cut->edges, cut->edge_count, (edge){to, NONE, cost});
    CAL_PUSH(cut->edges, cut->edge_count, (edge){from, NONE, 0});
}

/* Finds each node's distance from the source through edges that have room. */
static void measure_levels(const cal_cut *cut, const size_t *first, size_t *levels, size_t *queue)
{
    memset(levels, 0xFF, cut->node_count * sizeof *levels);
    levels[CAL_CUT_SOURCE] = 0;
    queue[0] = CAL_CUT_SOURCE;
    for (size_t head = 0, count = 1; head < count; head++) {
        for (size_t id = first[queue[head]]; id != NONE; id = cut->edges[id].next) {
            const edge *it = &cut->edges[id];
            if (it->room > 0 && levels[it->to] == NONE) {
                levels[it->to] = levels[queue[head]] + 1;
                queue[count++] = it->to;
            }
        }
    }
}

/* Fills the path, and returns how many of its first edges still have room. */
static size_t fill(edge *edges, const size_t *path, size_t length)
{
    size_t narrowest = 0;
    for (size_t i = 1; i < length; i++)
        if (edges[path[i]].room < edges[path[narrowest]].room)
            narrowest = i;
    double flow = edges[path[narrowest]].room;
    for (size_t i = 0; i < length; i++) {
        edges[path[i]].room -= flow;
        edges[path[i] ^ 1].room += flow;
    }
    return narrowest;
}

/* Fills every shortest path. `untried` is by node. */
static void fill_shortest(const cal_cut *cut, const size_t *levels, size_t *untried, size_t *path)
{
    edge *edges = cut->edges;
    for (size_t length = 0;;) {
        size_t node = length ? edges[path[length - 1]].to : CAL_CUT_SOURCE, id = untried[node];
        if (node == CAL_CUT_SINK) {
            length = fill(edges, path, length);
        } else if (id == NONE) {
            if (!length--)
                return;
            untried[edges[path[length] ^ 1].to] = edges[path[length]].next;
        } else if (edges[id].room > 0 && levels[edges[id].to] == levels[node] + 1) {
            path[length++] = id;
        } else {
            untried[node] = edges[id].next;
        }
    }
}

bool *cal_cut_solve(cal_cut *cut)
{
    size_t count = cut->node_count;
    CAL_AUTO size_t *memory = cal_alloc(4 * count, sizeof *memory);
    size_t *first = memory, *levels = first + count, *untried = levels + count,
           *work = untried + count;
    memset(first, 0xFF, count * sizeof *first);
    for (size_t id = 0; id < cut->edge_count; id++) {
        size_t from = cut->edges[id ^ 1].to;
        cut->edges[id].next = first[from];
        first[from] = id;
    }
    measure_levels(cut, first, levels, work);
    while (cut->edges && levels[CAL_CUT_SINK] != NONE) {
        memcpy(untried, first, count * sizeof *first);
        fill_shortest(cut, levels, untried, work);
        measure_levels(cut, first, levels, work);
    }
    bool *sides = cal_alloc(count, sizeof *sides);
    for (size_t node = 0; node < count; node++)
        sides[node] = levels[node] != NONE;
    return sides;
}
