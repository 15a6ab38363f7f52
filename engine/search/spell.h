/* Writes an assignment down as a recipe. */
#pragma once

#include "engine/search/assign.h"

/* A recipe that owns its `layers`. Zero is empty. */
typedef struct {
    cal_recipe recipe;
} cal_spelled;

void cal_spelled_clear(cal_spelled *spelled);

/* Where the user left the forms open, it names every layer's. Otherwise it names the layers that
 * the search has changed. */
cal_status cal_spell(cal_builder *builder, const cal_menu *menu, const cal_assignment *assignment,
                     cal_spelled *out, cal_error *err);

/* The names of the layers whose options differ between the two. */
json_t *cal_spell_changes(const cal_menu *menu, const cal_assignment *a, const cal_assignment *b);
