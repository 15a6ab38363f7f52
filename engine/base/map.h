/* A hash table from strings to pointers. It borrows its keys. Zero is an empty table. */
#pragma once

#include <stdbool.h>
#include <stddef.h>

typedef struct {
    struct cal_map_slot *slots;
    size_t capacity, count;
} cal_map;

void cal_map_put(cal_map *map, const char *key, void *value);
void *cal_map_get(const cal_map *map, const char *key); /* NULL when absent */
bool cal_map_has(const cal_map *map, const char *key);
void cal_map_clear(cal_map *map);
