/* Layers that came with their quantizers. Private to this folder. */
#pragma once

#include "engine/rewrite/qdq.h"

/* Preparation stored their weights as uint8 wherever int8 would overflow without VNNI. This makes
 * them int8 again for the targets that need not fear that, and names the layers' witnesses. */
void cal_rewrite_trained(cal_rewriter *self);
/* Whether it does so for any weight. */
bool cal_trained_can_saturate(const cal_plan *plan);
