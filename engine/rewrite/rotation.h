/* Writes a rotation (engine/plan/rotation.h) with standard operators. Private to this folder. */
#pragma once

#include "engine/rewrite/qdq.h"

/* Gives a dense layer with a rotated weight its rotated input, and the product with its centre.
 * Other layers are left alone. */
void cal_rewrite_rotated_input(cal_rewriter *self, const cal_layer *layer);

/* Turns rows of a rotated table back, and returns the node that gives them. */
cal_node *cal_rewrite_rows_back(cal_rewriter *self, const cal_layer *layer, const char *rows);
