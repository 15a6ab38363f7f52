#include "engine/check/ranks.h"

#include "engine/base/memory.h"

enum { MOST_RANKS = 4096 };

void cal_ranks_add(cal_ranks *ranks, const struct cal_rank *items, size_t count)
{
    for (size_t i = 0; i < count && ranks->count < MOST_RANKS; i++)
        CAL_PUSH(ranks->items, ranks->count, items[i]);
}

cal_ratio cal_ranks_agreement(const cal_ranks *ranks)
{
    cal_ratio agreement = {0};
    CAL_EACH (one, ranks->items, ranks->count) {
        double same = 0, ordered = 0;
        CAL_EACH (other, ranks->items, ranks->count) {
            ordered += one->expected != other->expected;
            same +=
                ((double)one->expected - other->expected) * ((double)one->actual - other->actual) >
                0;
        }
        cal_ratio_add(&agreement, same, ordered);
    }
    return agreement;
}
