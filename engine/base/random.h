/* Seeded pseudo-random numbers (SplitMix64), the same on every platform. The state is the seed. */
#pragma once

#include <stddef.h>
#include <stdint.h>

uint64_t cal_random_next(uint64_t *state);

/* A permutation of 0..count-1. The caller frees it. */
size_t *cal_random_order(uint64_t seed, size_t count);
