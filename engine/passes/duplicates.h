/* Tells when two nodes compute the same. */
#pragma once

#include "engine/passes/pieces.h"
#include "engine/passes/refusals.h"

/* A text that two nodes share only if they are the same operator of one graph, with the same
 * attributes and inputs. Small constants count by their values. */
const char *cal_edit_node_key(cal_editor *self, const cal_op *op);
