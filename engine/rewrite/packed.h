/* A weight in the layout of the runtime's own MatMulNBits and GatherBlockQuantized: unsigned
 * levels, row by row, with each row padded to whole blocks. Private to this folder. */
#pragma once

#include "engine/rewrite/weights.h"

enum { CAL_LEAST_BLOCK = 16, CAL_MOST_BLOCK = 256 };

/* Whether the runtime's kernels take blocks of this many weights. */
bool cal_is_block_size(size_t size);

/* The size of the layer's blocks. A row with one scale repeats it for each of them. */
size_t cal_weight_block_size(const cal_rewriter *self, const cal_layer *layer);

/* Whether the recipe allows those operators, and all the layers that share this one's weight can
 * read that layout, so that the file holds no other. */
bool cal_weight_suits_packing(const cal_rewriter *self, const cal_layer *layer);

/* The levels are [rows, blocks, bytes], and the scales [rows, blocks]. They are stored once for all
 * the layers that share them. */
cal_grid_tensors cal_weight_packed(cal_rewriter *self, const cal_layer *layer);

/* Makes the node one of those two operators, with the attributes that both have. */
void cal_rewrite_packed_reader(cal_rewriter *self, const cal_layer *layer, char *op_type);
