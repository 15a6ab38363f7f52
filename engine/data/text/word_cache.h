/* The ids of the short words that a vocabulary has seen last. Most words of a text come again, and
 * looking one up is far quicker than splitting it. */
#pragma once

#include "engine/data/text/vocabulary.h"

/* For one vocabulary, and one thread at a time. Release it with free(). */
typedef struct cal_word_cache cal_word_cache;

cal_word_cache *cal_word_cache_create(void);

/* Appends what vocabulary->encode() would. */
cal_status cal_word_cache_encode(cal_word_cache *cache, const cal_vocabulary *vocabulary,
                                 cal_span word, cal_ids *out, cal_error *err);
