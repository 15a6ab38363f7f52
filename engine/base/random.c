#include "engine/base/random.h"

#include "engine/base/memory.h"

uint64_t cal_random_next(uint64_t *state)
{
    *state += 0x9e3779b97f4a7c15;
    uint64_t mixed = (*state ^ (*state >> 30)) * 0xbf58476d1ce4e5b9;
    mixed = (mixed ^ (mixed >> 27)) * 0x94d049bb133111eb;
    return mixed ^ (mixed >> 31);
}

size_t *cal_random_order(uint64_t seed, size_t count)
{
    size_t *order = cal_alloc(count, sizeof *order);
    for (size_t i = 0; i < count; i++) {
        size_t other = cal_random_next(&seed) % (i + 1);
        order[i] = order[other];
        order[other] = i;
    }
    return order;
}
