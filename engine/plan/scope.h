/* Which operators a recipe keeps in float by its scopes, and which keep the model's own quantizers.
 */
#pragma once

#include "engine/plan/network.h"
#include "engine/recipe/recipe.h"

/* Maps the name of each such operator to a static string. `folded` is cal_prepared's: a
 * rule that matches a folded node applies to the node that took it in. */
cal_status cal_scope_exclude(const cal_network *network, const json_t *folded,
                             const cal_recipe *recipe, cal_map *reasons, cal_error *err);

/* The operator that has this name, or that took in the node that had it. */
cal_status cal_scope_find_node(const cal_network *network, const json_t *folded, const char *field,
                               const char *name, const cal_op **out, cal_error *err);
