#include "engine/data/text/word_cache.h"

#include <string.h>

#define XXH_INLINE_ALL
#include <xxhash.h>

enum { ENTRIES = 1 << 14, MOST_BYTES = 30, MOST_IDS = 8 };

/* A word has one place, by its hash, and takes it from whichever was there. */
typedef struct {
    uint8_t size_bytes, id_count; /* no word is empty, so zero is a free place */
    char bytes[MOST_BYTES];
    int32_t ids[MOST_IDS];
} entry;

struct cal_word_cache {
    entry entries[ENTRIES];
};

cal_word_cache *cal_word_cache_create(void)
{
    return cal_alloc(1, sizeof(cal_word_cache));
}

cal_status cal_word_cache_encode(cal_word_cache *cache, const cal_vocabulary *vocabulary,
                                 cal_span word, cal_ids *out, cal_error *err)
{
    if (word.size_bytes > MOST_BYTES)
        return vocabulary->encode(vocabulary, word, out, err);
    entry *place = &cache->entries[XXH3_64bits(word.bytes, word.size_bytes) % ENTRIES];
    if (place->size_bytes == word.size_bytes &&
        !memcmp(place->bytes, word.bytes, word.size_bytes)) {
        CAL_EACH (id, place->ids, place->id_count)
            CAL_PUSH(out->items, out->count, *id);
        return CAL_OK;
    }
    size_t first = out->count;
    CAL_TRY(vocabulary->encode(vocabulary, word, out, err));
    if (out->count - first > MOST_IDS)
        return CAL_OK;
    place->size_bytes = (uint8_t)word.size_bytes;
    memcpy(place->bytes, word.bytes, word.size_bytes);
    for (place->id_count = 0; first < out->count; first++)
        place->ids[place->id_count++] = out->items[first];
    return CAL_OK;
}
