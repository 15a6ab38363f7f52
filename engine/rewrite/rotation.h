/* Writes a rotation (engine/plan/rotation.h) with standard operators. Private to this folder. */
#pragma once

#include "engine/rewrite/qdq.h"

/* Gives a dense layer with a rotated weight its rotated input. Other layers are left alone. */
void cal_rewrite_rotated_input(cal_rewriter *self, const cal_layer *layer);

/* Turns rows of a rotated weight back, and returns the node that gives them. */
cal_node *cal_rewrite_rows_back(cal_rewriter *self, cal_graph *graph, const cal_rotation *rotation,
                                const char *rows);
