/* GroupQueryAttention is told only how many tokens of each sample are real, and takes them to be
 * the first. With padding anywhere else it attends to the padding, and hides real tokens. */
#pragma once

#include "engine/data/feed/feed.h"
#include "engine/graph/model.h"

/* Fails if such an operator counts its tokens from a mask, and one of the feed's batches
 * has padding before a real token. */
cal_status cal_padding_check(const cal_model *model, cal_feed *feed, cal_error *err);
