#include "engine/base/map.h"

#include "engine/base/memory.h"

#include <string.h>

struct cal_map_slot {
    const char *key;
    void *value;
};

/* FNV-1a, with the high half folded in because only the low bits pick a slot. */
static size_t hash(const char *key)
{
    uint64_t state = 0xcbf29ce484222325;
    for (; *key; key++)
        state = (state ^ (unsigned char)*key) * 0x100000001b3;
    return state ^ (state >> 32);
}

/* The slot that holds the key, or the empty one where it belongs. */
static struct cal_map_slot *locate(const cal_map *map, const char *key)
{
    size_t mask = map->capacity - 1, at = hash(key) & mask;
    while (map->slots[at].key && strcmp(map->slots[at].key, key) != 0)
        at = (at + 1) & mask;
    return &map->slots[at];
}

static void enlarge(cal_map *map)
{
    cal_map old = *map;
    map->capacity = CAL_MAX(2 * old.capacity, 16);
    map->slots = cal_alloc(map->capacity, sizeof *map->slots);
    CAL_EACH (slot, old.slots, old.capacity)
        if (slot->key)
            *locate(map, slot->key) = *slot;
    free(old.slots);
}

void cal_map_put(cal_map *map, const char *key, void *value)
{
    if (2 * map->count >= map->capacity)
        enlarge(map);
    struct cal_map_slot *slot = locate(map, key);
    map->count += !slot->key;
    *slot = (struct cal_map_slot){key, value};
}

void *cal_map_get(const cal_map *map, const char *key)
{
    return map->count ? locate(map, key)->value : NULL;
}

bool cal_map_has(const cal_map *map, const char *key)
{
    return map->count && locate(map, key)->key;
}

void cal_map_clear(cal_map *map)
{
    free(map->slots);
    *map = (cal_map){0};
}
