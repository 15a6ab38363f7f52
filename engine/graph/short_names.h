/* Short names for nodes and tensors. Each is the start of its long name's digest, so whoever has a
 * model with the long names can tell which is which. */
#pragma once

#include "engine/base/map.h"
#include "engine/graph/model.h"

/* Shortens the long names that are not in `kept`, unless that saves under `least_bytes`. Returns
 * how many it shortened. */
size_t cal_names_shorten(cal_model *model, const cal_map *kept, size_t least_bytes);

/* Gives back the long names that `original` has too. */
void cal_names_restore(cal_model *model, const cal_model *original);
