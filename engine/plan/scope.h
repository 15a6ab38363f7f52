/* Which operators a recipe keeps in float, by its scopes, its list of layers and its overrides. */
#pragma once

#include "engine/plan/network.h"
#include "engine/recipe/recipe.h"

/* Sets reasons[op->id], a static string, for each such operator. `folded` is cal_prepared's: a
 * rule that matches a folded node applies to the node that took it in. */
cal_status cal_scope_exclude(const cal_network *network, const json_t *folded,
                             const cal_recipe *recipe, const char **reasons, cal_error *err);

/* The operator that has this name, or that took in the node that had it. */
cal_status cal_scope_find_node(const cal_network *network, const json_t *folded, const char *field,
                               const char *name, const cal_op **out, cal_error *err);
